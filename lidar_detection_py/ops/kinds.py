"""The variants of each operation. The values mirror the enums in boxes.cu."""

from enum import IntEnum


class Measure(IntEnum):
    OVERLAP_BEV = 0
    IOU_BEV = 1
    IOU_3D = 2


class Shape(IntEnum):
    ROTATED = 0
    ALIGNED = 1
    CIRCLE = 2
