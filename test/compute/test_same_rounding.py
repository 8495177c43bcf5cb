"""A compiled function gives the same bits, whatever was compiled or loaded before it."""

import numpy as np

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.localization.ndt import cpu_cost


def uncached(function):
    function._cache.load_overload = lambda *_: None
    function._cache.save_overload = lambda *_: None
    return function


def test_a_callee_does_not_take_its_first_callers_fastmath():
    @uncached
    @jit()
    def rounded_away(small, large):
        return (small + large) - large

    @uncached
    @jit(fastmath=FAST)
    def caller(small, large):
        return rounded_away(small, large)

    caller(1.0, 1e20)
    assert rounded_away(1.0, 1e20) == 0


def test_a_caller_keeps_its_copy_of_a_callee_to_itself():
    @uncached
    @jit()
    def caller(batches):
        cpu_cost.differentiate(batches[0], np.float32(1))

    caller(np.zeros(1, cpu_cost.BATCH))
    [compiled] = caller.overloads.values()
    copies = [f for f in compiled.library.get_defined_functions() if "differentiate" in f.name]
    assert [copy.linkage.name for copy in copies] == ["internal"]
