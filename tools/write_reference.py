"""Write docs/api.md from the docstrings of the public Python calls.

It parses the sources and imports nothing of the package, so it needs no ROS.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"
PACKAGE = "lidar_detection_py"
# Each module's public names. None stands for its `__all__`, or for all of them if it has none.
MODULES: dict[str, list[str] | None] = {
    "detection": None,
    "tracking": None,
    "localization": None,
    "ops": None,
    "ops.dropins": None,
    "clouds": ["read_points", "read_fields", "write_pcd"],
    "messages": ["points_from_message", "cloud_from_message"],
    "simulation": None,
    "ros.detector_node": ["DetectorNode"],
    "ros.localizer_node": ["LocalizerNode"],
    "ros.conversion": ["pack_tensors"],
    "core.errors": ["InputError"],
}
INTRODUCTION = """\
# Python reference

<!-- Written by tools/write_reference.py. -->
This page lists the public classes and functions. For examples and conventions, start with the
[library guide](library.md). The fields of the config classes are explained under
[Parameters](parameters.md)."""

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n", re.MULTILINE)
_ENTRY = re.compile(r"^    (\S+): ", re.MULTILINE)

Definition = ast.FunctionDef | ast.ClassDef


def parse(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text(encoding="utf-8"))


def find(module: str, name: str) -> Definition:
    """Return the definition of a name, following the module's imports."""
    for node in parse(module).body:
        if isinstance(node, Definition) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return find(node.module, name)
    raise LookupError(f"{module} has no {name}")


def public_definitions(scope: ast.Module | ast.ClassDef) -> list[Definition]:
    definitions = [node for node in scope.body if isinstance(node, Definition)]
    return [node for node in definitions if not node.name.startswith("_")]


def exported_names(module: ast.Module) -> list[str]:
    for node in module.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return [node.name for node in public_definitions(module)]


def parameters_of(function: ast.FunctionDef) -> str:
    """Return the parameter list without its types, which the docstring gives in words."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args))


def docstring_of(node: ast.Module | Definition) -> str:
    """Return a Google-style docstring as Markdown."""
    docstring = ast.get_docstring(node)
    if not docstring:
        raise LookupError(f"{getattr(node, 'name', 'a module')} is public, but has no docstring")
    summary, *sections = _SECTION.split(docstring)
    blocks = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Returns":
            blocks.append(f"Returns: {' '.join(body.split())}")
            continue
        _, *entries = _ENTRY.split(body)
        items = [
            f"- `{name}`: {' '.join(text.split())}"
            for name, text in zip(entries[::2], entries[1::2], strict=True)
        ]
        blocks.append("\n".join([f"{title}:", "", *items]))
    return "\n\n".join(blocks)


def function_blocks(function: ast.FunctionDef, owner: str = "") -> list[str]:
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    if decorators.endswith(".setter"):
        return []
    call = "" if "property" in decorators else f"({parameters_of(function)})"
    name = f"{owner}.{function.name}" if owner else function.name
    return [f"**`{name}{call}`**", docstring_of(function)]


def class_blocks(definition: ast.ClassDef) -> list[str]:
    name = definition.name
    if name.endswith("Config"):
        fields = [node.target.id for node in definition.body if isinstance(node, ast.AnnAssign)]
        listed = ", ".join(f"`{field}`" for field in fields)
        bases = [f"`{base}`" for base in map(ast.unparse, definition.bases) if base != "Settings"]
        if bases:
            listed += f", and those of {' and '.join(bases)}"
        return [docstring_of(definition), f"Keyword arguments: {listed}."]

    methods = {node.name: node for node in definition.body if isinstance(node, ast.FunctionDef)}
    blocks = [docstring_of(definition)]
    if "__init__" in methods:
        blocks.insert(0, f"**`{name}({parameters_of(methods['__init__'])})`**")
    if "__call__" in methods:
        blocks += function_blocks(methods["__call__"], name)
    for method in public_definitions(definition):
        blocks += function_blocks(method, name)
    return blocks


def page() -> str:
    blocks = [INTRODUCTION]
    for short_name, names in MODULES.items():
        module = f"{PACKAGE}.{short_name}"
        blocks.append(f"## {module}")
        if names is None:
            blocks.append(docstring_of(parse(module)))
        for name in names or exported_names(parse(module)):
            definition = find(module, name)
            blocks.append(f"### {name}")
            if isinstance(definition, ast.ClassDef):
                blocks += class_blocks(definition)
            else:
                blocks += function_blocks(definition)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
