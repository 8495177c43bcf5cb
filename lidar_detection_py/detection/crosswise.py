"""Noticing a model that gives lengths where the default convention expects widths."""

import numpy as np

from lidar_detection_py.core.errors import InputError
from lidar_detection_py.detection.classes import LABELS, autoware_label
from lidar_detection_py.detection.decode.decoder import Detections
from lidar_detection_py.ops.layout import BOX_LENGTH, BOX_WIDTH

# Of real cars, in metres.
_LENGTHS = (3.2, 6.0)
_WIDTHS = (1.4, 2.5)
_TELLING_SHARE = 2 / 3  # of all cars so far
_ENOUGH_CARS = 20


class CrosswiseCheck:
    """Looks at a model's first cars. Neither a folder nor a graph shows the order of the sizes.

    The cars do, but not whether the sine or the cosine comes first, so the user has to say.
    """

    def __init__(self) -> None:
        self._is_settled = False
        self._cars = 0
        self._crosswise = 0

    def __call__(self, found: Detections) -> None:
        """Raise InputError if most cars so far have a car's length as their width."""
        if self._is_settled:
            return
        is_car = np.array([LABELS[autoware_label(name)] == "CAR" for name in found.class_names])
        cars = found.boxes[is_car[found.labels]]
        lengths = cars[:, BOX_LENGTH]
        widths = cars[:, BOX_WIDTH]
        self._cars += len(cars)
        self._crosswise += int((_within(widths, _LENGTHS) & _within(lengths, _WIDTHS)).sum())
        if self._crosswise > _TELLING_SHARE * self._cars:
            raise InputError(
                f"{self._crosswise} of the model's {self._cars} cars are as wide as a car is long, "
                "so its convention is not autoware. Set convention to mmdet3d for a head from "
                "mmdetection3d or Autoware's converter, or to openpcdet for one from OpenPCDet"
            )
        self._is_settled = self._cars >= _ENOUGH_CARS or not is_car.any()


def _within(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return (limits[0] <= values) & (values <= limits[1])
