from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lidar_detection_py.compute.threads import in_parallel


def visits(count, piece=7):
    seen = np.zeros(count, int)
    in_parallel(lambda start, stop: np.add.at(seen, slice(start, stop), 1), count, piece)
    return seen.tolist()


def test_each_item_is_done_once_for_callers_on_several_threads():
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(visits, range(200))) == [[1] * count for count in range(200)]


def test_an_error_reaches_the_caller_and_spares_the_next_call():
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda start, stop: 1 / (start - 50), 100, 1)
    assert visits(100) == [1] * 100
