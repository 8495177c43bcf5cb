"""Train the starter model on simulated scenes, and export it in Autoware's format.

python tools/train_starter.py train weights.pt --seconds 300
python tools/train_starter.py train more.pt --seed 2 --start lidar_detection_py/detection/starter
python tools/train_starter.py export more.pt

Both need PyTorch and onnx. Training also needs CuPy and a GPU, and about 16 cores to feed it.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from starter_training import views
from starter_training.learning import LOSSES, Learner
from starter_training.library import Library
from starter_training.networks import Model
from starter_training.render import Renderer

from lidar_detection_py.detection import DetectorConfig, read_autoware_settings
from lidar_detection_py.detection.models import STARTER

CONFIG = DetectorConfig(**read_autoware_settings(STARTER, pillars=True))
BATCH = 96


class Batches(torch.utils.data.IterableDataset):
    """The bytes of endless batches of views, and of the things in them."""

    def __init__(self, library: Library, seed: int) -> None:
        self._library = library
        self._seed = seed

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        rng = np.random.default_rng([self._seed, torch.utils.data.get_worker_info().id, 1])
        for batch in views.batches(rng, self._library, BATCH, CONFIG.voxel_size[0]):
            yield [array.view(np.uint8) for array in batch]


def train(path: Path, seconds: float, start: Path | None, seed: int, device: str = "cuda") -> None:
    """Train for so many seconds, set-up included, and save the weights on the way."""
    began = time.monotonic()
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    library = Library(seed)
    workers = max(1, len(os.sched_getaffinity(0)) - 1)
    loader = torch.utils.data.DataLoader(
        Batches(library, seed), None, num_workers=workers, pin_memory=True
    )
    batches = iter(loader)

    model = Model(CONFIG)
    if start:
        model.load(start)
    model.to(device, memory_format=torch.channels_last)
    renderer = Renderer(CONFIG, library.parts, BATCH, device)
    learner = Learner(model, renderer)
    for step, batch in enumerate(batches):
        progress = (time.monotonic() - began) / seconds
        if progress >= 1:
            break
        renderer.render(*batch)
        learner.step(progress)
        if step % 1000 == 0:
            losses = zip(LOSSES, learner.losses.tolist(), strict=True)
            summary = ", ".join(f"{name} {loss:.3f}" for name, loss in losses)
            print(f"step {step}, {time.monotonic() - began:.1f} s: {summary}", flush=True)
            torch.save(model.state_dict(), path)
    torch.save(model.state_dict(), path)
    print(f"{step} steps of {BATCH} views")


def export(path: Path, folder: Path = STARTER) -> None:
    model = Model(CONFIG)
    model.load(path)
    model.export(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["train", "export"])
    parser.add_argument("weights", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--start", type=Path, help="a checkpoint or an export to go on from")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes and streets")
    arguments = parser.parse_args()
    if arguments.action == "train":
        train(arguments.weights, arguments.seconds, arguments.start, arguments.seed)
    else:
        export(arguments.weights)
