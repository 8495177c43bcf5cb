"""The CPU's operations work in a child that was forked after they ran, as a DataLoader's is."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from lidar_detection_py import ops
from lidar_detection_py.detection import BoxDecoder, DecoderConfig
from lidar_detection_py.simulation import render_head

boxes = np.array([[5 * i, 0, 0, 4, 2, 1.5, 0] for i in range(1000)])
head = render_head(boxes[:3], [0, 0, 0], DecoderConfig())

def work():
    assert round(ops.iou_bev(boxes, boxes).sum()) == 1000
    assert ops.points_in_boxes(np.tile(boxes, (50, 1)), boxes).tolist() == list(range(1000)) * 50
    assert len(BoxDecoder(device="cpu").decode(head)) == 3

with ThreadPoolExecutor(2) as callers:
    list(callers.map(lambda _: work(), range(20)))
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
raise SystemExit(child.exitcode)
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])  # the latter where OpenMP is missing
def test_two_threads_and_then_a_forked_child_work(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, timeout=600)
    assert run.returncode == 0
