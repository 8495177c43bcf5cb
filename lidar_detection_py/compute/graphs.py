"""Recording launches once, to replay them with one call."""

import ctypes
import functools
import weakref
from collections.abc import Callable

import cupy as cp

_PRIORITY = 8  # CU_LAUNCH_ATTRIBUTE_PRIORITY
_ATTRIBUTE_INTS = 16  # in a CUlaunchAttributeValue
_URGENT = -1  # above the priority of ordinary streams
_USE_NODE_PRIORITY = ctypes.c_ulonglong(8)  # CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY


class LaunchGraph:
    """A CUDA graph of the launches that `queue` makes. They must have run once before.

    Launches that `queue` forks to another stream fill the multiprocessors that the others leave
    idle. CuPy's graphs ignore such priorities, so this asks the driver.
    """

    def __init__(self, queue: Callable[[], None]) -> None:
        with cp.cuda.Stream(non_blocking=True) as stream:
            priority = (ctypes.c_int * _ATTRIBUTE_INTS)(_URGENT)
            # If a GPU has no priorities, that costs only a little speed.
            _driver().cuStreamSetAttribute(ctypes.c_void_p(stream.ptr), _PRIORITY, priority)
            stream.begin_capture()
            try:
                queue()
            finally:
                # Not stream.end_capture, which under CuPy 13 destroys the graph.
                graph = cp.cuda.runtime.streamEndCapture(stream.ptr)
        runnable = ctypes.c_void_p()
        instantiate = _driver().cuGraphInstantiateWithFlags
        status = instantiate(ctypes.byref(runnable), ctypes.c_void_p(graph), _USE_NODE_PRIORITY)
        cp.cuda.runtime.graphDestroy(graph)
        if status:
            raise cp.cuda.driver.CUDADriverError(status)
        self._runnable = runnable.value
        weakref.finalize(self, cp.cuda.runtime.graphExecDestroy, self._runnable).atexit = False

    def launch(self) -> None:
        """Queue the launches on the current stream."""
        cp.cuda.runtime.graphLaunch(self._runnable, cp.cuda.get_current_stream().ptr)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
