"""Every kernel compiles for the oldest GPU, for Jetson Orin and for Hopper, even with no GPU."""

import pytest

compiler = pytest.importorskip("cupy.cuda.compiler", reason="CuPy is not installed")

from lidar_detection_py.compute import kernels  # noqa: E402

FILES = sorted(str(path.relative_to(kernels.PACKAGE)) for path in kernels.PACKAGE.rglob("*.cu"))


@pytest.mark.parametrize("architecture", [75, 87, 90])
@pytest.mark.parametrize("file", FILES)
def test_compiles(file, architecture):
    program = compiler._NVRTCProgram(kernels.source_of(file), file, method="cubin")
    binary, _ = program.compile((*kernels.OPTIONS, f"-arch=sm_{architecture}"))
    assert binary.startswith(b"\x7fELF")
