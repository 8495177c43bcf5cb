"""What the tracker's compiled loops share. Units are metres, radians and seconds."""

from lidar_detection_py.compute.jit import FAST, jit
from lidar_detection_py.compute.structs import struct

# For a function that only compiled code calls. Without Python's wrapper it compiles far faster.
inner = jit(fastmath=FAST, no_cpython_wrapper=True)

# A track's state, in the tracking frame. The acceleration is along the heading.
X, Y, VX, VY, YAW, YAW_RATE, ACCELERATION = range(7)
STATE_SIZE = 7

# The motion modes. An object gets from one outer mode to the other through the middle one.
STANDING, MANOEUVRING, CRUISING = range(3)
MODE_COUNT = 3

# The kinds of classes.
UNCLASSIFIED = 0  # a cluster: its box has no front, and changes shape with the view
WHEELED = 1  # moves along its heading
FREE = 2  # a pedestrian, or anything else that may move in any direction

# One detection, in the tracking frame.
MEASUREMENT = struct(
    "Measurement",
    x="f8",
    y="f8",
    z="f8",
    size=("f8", 3),
    yaw="f8",
    velocity=("f8", 2),  # NaN if the head gives none
    along_variance="f8",  # of the centre, along the box's length
    across_variance="f8",
    yaw_variance="f8",
    velocity_variance="f8",
    to_sensor=("f8", 2),  # from the centre
    distance="f8",  # from the sensor
    score="f8",
    doubt="f8",  # 0 for the detector's best scores, and 1 for its worst
    label="i8",
    kind="i8",
)

TRACK = struct(
    "Track",
    id="i8",  # 0 until the track is first reported
    # The filter of each motion mode, and their mixture.
    mode_states=("f8", (MODE_COUNT, STATE_SIZE)),
    mode_covariances=("f8", (MODE_COUNT, STATE_SIZE, STATE_SIZE)),
    mode_probabilities=("f8", MODE_COUNT),
    state=("f8", STATE_SIZE),
    covariance=("f8", (STATE_SIZE, STATE_SIZE)),
    # Running means, with the summed weights of the detections in them.
    z="f8",
    z_weight="f8",
    size=("f8", 3),
    size_weight="f8",
    score="f8",
    # Votes.
    label="i8",
    kind="i8",
    label_lead="f8",  # by how much the label is ahead of all others
    front_lead="f8",  # by how much the heading is ahead of its opposite
    # Whether a cluster moves; see clusters.py.
    mean_centre=("f8", 2),
    mean_shape=("f8", 3),  # its long side, short side and height
    mean_weight="f8",
    unrest="f8",  # as the travel that it calls for
    is_moving="?",
    # Whether its speed is real; see chains.py.
    last_sides=("f8", 2),  # the long and the short one, of its last detection
    support="i8",
    is_doubted="?",
    # Whether it exists.
    hits="i8",
    misses="i8",  # since the last hit
    sector="i8",  # of the sensor's view, at the first of those misses
    unseen="f8",  # seconds since the last hit
    evidence="f8",  # from the scores of recent hits
    persistence="f8",  # a fading count of hits
    suspicion="f8",  # 0 to 1: how much the last hit looked like clutter
    is_reported="?",
)
