"""Every kernel compiles for the oldest GPU, for Jetson Orin and for Hopper, even with no GPU."""

import numpy as np
import pytest

compiler = pytest.importorskip("cupy.cuda.compiler", reason="CuPy is not installed")

from lidar_detection_py.compute import kernels  # noqa: E402
from lidar_detection_py.compute.layout import TABLE  # noqa: E402
from lidar_detection_py.detection.decode.layout import JOB  # noqa: E402

FILES = sorted(str(path.relative_to(kernels.PACKAGE)) for path in kernels.PACKAGE.rglob("*.cu"))


@pytest.mark.parametrize("architecture", [75, 87, 90])
@pytest.mark.parametrize("file", FILES)
def test_compiles(file, architecture):
    program = compiler._NVRTCProgram(kernels.source_of(file), file, method="cubin")
    binary, _ = program.compile((*kernels.OPTIONS, f"-arch=sm_{architecture}"))
    assert binary.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "change",
    [
        "FIELDS(Footprint) float extra;",
        "double y, x, half_length, half_width, cos, sin;",
        "float x, y, half_length, half_width, cos, sin;",
    ],
)
def test_a_struct_that_differs_from_pythons_does_not_compile(change):
    source = kernels.source_of("ops/geometry.cuh")
    assert source.count("FIELDS(Footprint)") == 1
    program = compiler._NVRTCProgram(source.replace("FIELDS(Footprint)", change), "changed.cu")
    with pytest.raises(compiler.CompileException, match="Footprint differs in Python"):
        program.compile(kernels.OPTIONS)


def test_a_struct_has_the_same_fields_by_name_and_as_members():
    job = kernels.Struct(JOB)
    job.set(min_y=-1.5)
    job.members.tensors[:2] = [2**40, 7]
    job.members.columns = 9
    assert job.members.min_y == -1.5
    assert job.fields["tensors"][:3].tolist() == [2**40, 7, 0]
    assert job.fields["columns"] == 9


def test_a_table_describes_a_strided_array():
    array = np.zeros((6, 4), np.float32)[::2, 1:]
    assert kernels._table(2**40, array).view(TABLE).item() == (2**40, 32, 4, 3, 4)
