"""The constants and structs that the decoder shares with its kernels."""

from enum import IntEnum

from lidar_detection_py.compute.structs import pointer, struct
from lidar_detection_py.ops.layout import ROSTER_TALLY

MAX_TASKS = 16

# A network that claims more than these, in metres, has failed.
LARGEST_SIZE = 100.0
LARGEST_OFFSET = 1e4

# A (sine, cosine) vector whose squared length is below this has no direction.
LEAST_SQUARED_NORM = 1e-12

# The columns of Plan.classes. LOWEST_LOGITS has one for each distance bin.
YAW_NORM, IS_PEDESTRIAN, LOWEST_LOGITS = range(3)


class Tensor(IntEnum):
    """The tensors of one task, in order. A head need not have the last two."""

    HEATMAP = 0
    REG = 1  # the centre's offset in its cell
    HEIGHT = 2  # the centre's z
    DIM = 3  # the logarithms of the sizes
    ROT = 4
    VEL = 5
    IOU = 6  # the box's expected IoU with the true one, stretched to run from -1 to 1


# One decoded object. It starts with its box, and Python reads it as a row of floats.
ROW = struct(
    "Row",
    x="f4",
    y="f4",
    z="f4",
    length="f4",
    width="f4",
    height="f4",
    yaw="f4",
    score="f4",
    label="f4",
    velocity=("f4", 2),
    variances=("f4", 9),  # of the box, then of the velocity
)


def _column_of(field: str) -> int:
    assert ROW.fields
    return ROW.fields[field][1] // ROW["x"].itemsize


SCORE = _column_of("score")
LABEL = _column_of("label")
VELOCITY = _column_of("velocity")
VARIANCES = _column_of("variances")
ROW_LENGTH = ROW.itemsize // ROW["x"].itemsize

COUNTERS = struct(
    "Counters",
    candidates=ROSTER_TALLY,
    spaced=ROSTER_TALLY,  # what circle NMS leaves
    kept=ROSTER_TALLY,
    bad_scores="i4",
    bad_boxes="i4",
)

# The counts of Decoded, in its order.
SUMMARY = struct("Summary", survivors="i4", candidates="i4", bad_scores="i4", bad_boxes="i4")

JOB = struct(
    "Job",
    # What changes with each frame.
    cells=pointer("const long long"),  # of each column; null for a dense head
    columns="i4",
    turn="i4",  # which set of counters this launch uses; it clears the other for the next
    itemsize="i4",
    tensors=(pointer("const void"), MAX_TASKS * len(Tensor)),  # task after task, without gaps
    # Buffers.
    arena=pointer("char"),
    rows=pointer("Row"),  # by task and column
    out=pointer("Row"),
    counters=pointer("Counters"),
    gate=pointer("unsigned"),
    summary=pointer("Summary"),
    capacity="i4",  # of arena and rows
    max_objects="i4",  # of out
    # The plan.
    classes=pointer("const float"),
    bin_limits=pointer("const double"),
    cell_x="f8",
    cell_y="f8",
    min_x="f8",
    min_y="f8",
    circle_distance="f8",  # negative: no circle NMS
    iou_threshold="f8",  # negative: no IoU NMS
    bins="i4",
    grid_width="i4",
    width_first="i4",
    cosine_first="i4",
    # The head's layout.
    tasks="i4",
    tensors_per_task="i4",
    has_velocity="i4",
    has_variance="i4",
    first_class=("i4", MAX_TASKS + 1),  # of each task, and the count of all after the last
)

# The search for hot cells, for the stages that run on the host.
COLLECTION = struct(
    "Collection",
    planes=pointer("const float* const"),  # each channel of the head
    heatmaps=pointer("const float* const"),  # each class
    channels="i4",
    classes="i4",
    columns="i4",  # cells in a plane
    lowest_logit="f4",
    count=pointer("int"),  # of hot cells, which may be more than there is room for
    # On the host, in any order.
    cells=pointer("long long"),
    values=pointer("float"),  # a row of channels for each
    room="i4",
)
