"""The constants and structs that the fused networks share with their kernels."""

from enum import IntEnum

import numpy as np

from lidar_detection_py.compute.structs import pointer, struct

GROUP = 8  # channels that move together. An image's channels are filled up to whole groups.

ENCODED_CELLS = 1024  # the most, by a block of the encoder's kernel

# A warp of `upconvolve` takes so many cells and output channels, and so many inputs at a time.
TILE_CELLS = 32
TILE_OUTPUTS = 32
TILE_INPUTS = 32
UPCONVOLVED_INPUTS = (64, 128, 256)  # it has a kernel for each of these

# The layers that `export_narrow` takes have so many inputs, and at most so many outputs.
NARROW_INPUTS = 64
NARROW_OUTPUTS = 5

HOT_LANES = 8  # of `export_hot`, that share an output


class Format(IntEnum):
    """How an image's numbers are stored.

    SPLIT gives float32's accuracy on tensor cores. A number x is its float16 rounding `high` plus
    the rest `low`, and so is a weight w. Then x w = x_low w_high + x_high w_low + x_high w_high, to
    22 bits. A cell holds its channels as low, high, high, so that this is one convolution.

    PAIR does the same for weights that have no low part, with only low and high in a cell.
    """

    HALF = 0
    SPLIT = 1
    FLOAT = 2
    PAIR = 3

    @property
    def parts(self) -> int:
        """How many numbers are stored for each."""
        return {Format.SPLIT: 3, Format.PAIR: 2}.get(self, 1)

    @property
    def dtype(self) -> np.dtype:
        """Of the stored numbers."""
        return np.dtype(np.float32 if self == Format.FLOAT else np.float16)


# Both store x times SPLIT_SCALE, which lets x reach 1.6e7, and its rest times LOW_SCALE more,
# which keeps that out of float16's subnormal numbers.
SPLIT_SCALE = 2.0**-8
LOW_SCALE = 2.0**11

# Cell after cell, with the channels last.
IMAGE = struct(
    "Image",
    data=pointer("char"),
    format="i4",
    rows="i4",  # of all its patches, if it has several
    columns="i4",
    channels="i4",
)

ENCODING = struct(
    "Encoding",
    features=pointer("const float"),
    index_of_cell=pointer("const int"),
    weights=pointer("const float"),
    was_filled=pointer("int"),  # in the last frame, for each block's cells
    canvas=IMAGE,
)

# Each of its cells is read by a square of factor x factor cells.
TERM = struct(
    "Term",
    image=IMAGE,  # with null data for no term
    factor="i4",
    is_shuffled="i4",  # it has channels for each cell of the square, row by row
)

BLEND = struct(
    "Blend",
    terms=(TERM, 2),
    target=IMAGE,
    first_channel="i4",  # in the target
    channels="i4",
    has_relu="i4",
)

UPCONVOLUTION = struct(
    "Upconvolution",
    source=IMAGE,
    target=IMAGE,
    weights=pointer("const uint4"),  # in the order of weights.fragments
    bias=pointer("const float"),  # for each output
    tile_offsets=pointer("const unsigned"),  # in the target, from a square's corner
    tiles="i4",
    factor="i4",
    has_relu="i4",
)

# The cells at which any class may pass the score threshold, in order.
HOT_CELLS = struct(
    "HotCells",
    cells=pointer("int"),
    count=pointer("int"),
    rows="i4",  # of the head's grid
    columns="i4",
)

# From an image to the head's outputs, which are planes of float32.
EXPORT = struct(
    "Export",
    source=IMAGE,
    planes=pointer("float"),
    bias=pointer("const float"),
    takes_logarithm=pointer("const int"),  # for each channel
    channels="i4",
)
