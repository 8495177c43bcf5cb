"""Each pipeline's inputs and outputs: the one table that wires the nodes, replay and launch files.

It imports only the standard library, so that launch files and `--help` can read it.
"""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

CLOUD = "~/input/pointcloud"
TENSORS = "~/input/tensors"
USUAL_TENSORS = "/tensors"  # where a launched detector listens if no topic is named
IMU = "~/input/imu"
GNSS = "~/input/gnss"
PREDICTION = "~/input/prediction"
INITIAL_POSE = "/initialpose"
TF = "/tf"
TF_STATIC = "/tf_static"

OBJECTS = "~/output/objects"
MARKERS = "~/output/markers"
STATIC_POINTS = "~/output/static_points"
OBSTACLE_POINTS = "~/output/obstacle_points"
AUTOWARE_OBJECTS = "~/output/autoware_objects"
TRACKS = "~/output/tracks"
TRACK_VELOCITIES = "~/output/track_velocities"
TRACK_MARKERS = "~/output/track_markers"
AUTOWARE_TRACKS = "~/output/autoware_tracks"
POSE = "~/output/pose"
POSE_STAMPED = "~/output/pose_stamped"
ODOMETRY = "~/output/odometry"
PATH = "~/output/path"
MAP = "~/output/map"
ALIGNED_POINTS = "~/output/aligned_points"
VIEW_NODE = "view_node"
# Its inputs for the detector's markers, and the name of that output in both nodes.
VIEW_MARKERS = {"~/input/markers": MARKERS, "~/input/track_markers": TRACK_MARKERS}
VIEW_ODOMETRY = "~/input/odometry"
VIEW_SCAN = "~/output/scan"
VIEW_TF = "~/output/tf"
VIEW_TARGET = "view_target"  # the frame that RViz's camera follows
PROCESSING_TIME = "~/debug/processing_time_ms"
EXE_TIME = "~/debug/exe_time_ms"
ITERATIONS = "~/debug/iteration_num"
PROBABILITY = "~/debug/transform_probability"
LIKELIHOOD = "~/debug/nearest_voxel_transformation_likelihood"

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
IMU_TYPE = "sensor_msgs/msg/Imu"
POSE_TYPE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TF_TYPE = "tf2_msgs/msg/TFMessage"
_DEBUG_TYPES = "autoware_internal_debug_msgs/msg"

Message = Any  # rclpy's or rosbags': their classes are made at run time, and share no base
Handler = Callable[[Message], object]


class Delivery(enum.Enum):
    """When a message reaches its handler."""

    FRAME = enum.auto()  # the main work: one at a time, and a busy node keeps only the newest
    AT_ONCE = enum.auto()  # small and frequent: handled on arrival, also during a frame
    QUEUED = enum.auto()  # rare, and changes what a frame uses: handled between two frames


class LaunchArgument(NamedTuple):
    """The launch argument that says which topic feeds an input. It has the input's name."""

    help: str
    default: str = ""  # empty: the input is not remapped


class Input(NamedTuple):
    """A topic that a pipeline reads."""

    name: str
    topic: str  # before remapping; also the input's role in a recording
    type: str
    handler: str  # the pipeline's method, which takes the message and may raise InputError
    delivery: Delivery
    depth: int
    reliable: bool = False  # a frame's reliability follows its publishers instead
    latched: bool = False
    argument: LaunchArgument | None = None

    def handler_of(self, pipeline: object) -> Handler:
        """Return the method of `pipeline` that takes this input's messages."""
        return getattr(pipeline, self.handler)


class Output(NamedTuple):
    """What a pipeline publishes on a topic. Every output is reliable."""

    type: str
    latched: bool = False
    depth: int = 10


class Wiring(NamedTuple):
    """A pipeline's connections, by topic."""

    node: str  # the name of its executable, and the default name of its node
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Output]


def _by_topic(*inputs: Input) -> dict[str, Input]:
    return {entry.topic: entry for entry in inputs}


_CLOUD = Input(
    "pointcloud",
    CLOUD,
    CLOUD_TYPE,
    "on_cloud",
    Delivery.FRAME,
    depth=5,
    argument=LaunchArgument("The lidar's PointCloud2 topic.", "/points"),
)
_TENSORS = Input(
    "tensors",
    TENSORS,
    CLOUD_TYPE,
    "on_tensors",
    Delivery.FRAME,
    depth=5,
    argument=LaunchArgument("The topic of a CenterPoint head's tensors, such as /tensors."),
)
_IMU = Input(
    "imu",
    IMU,
    IMU_TYPE,
    "on_imu",
    Delivery.AT_ONCE,
    depth=200,
    argument=LaunchArgument("An Imu topic, whose turn rate helps prediction and deskewing."),
)
_GNSS = Input(
    "gnss",
    GNSS,
    POSE_TYPE,
    "on_gnss",
    Delivery.AT_ONCE,
    depth=10,
    argument=LaunchArgument("A PoseWithCovarianceStamped topic from GNSS, to seed the search."),
)
_PREDICTION = Input(
    "prediction",
    PREDICTION,
    POSE_TYPE,
    "on_prediction",
    Delivery.AT_ONCE,
    depth=100,
    argument=LaunchArgument("A filter's PoseWithCovarianceStamped topic, to align each scan from."),
)
_INITIAL_POSE = Input(
    "initialpose",
    INITIAL_POSE,
    POSE_TYPE,
    "on_initial_pose",
    Delivery.QUEUED,
    depth=10,
    reliable=True,
)
_TF = Input("tf", TF, TF_TYPE, "on_tf", Delivery.AT_ONCE, depth=100, reliable=True)
_TF_STATIC = _TF._replace(name="tf_static", topic=TF_STATIC, handler="on_tf_static", latched=True)

# Frames come last. A node takes what is ready in this order, so a frame finds its TF and
# hints in place.
DETECTOR = Wiring(
    node="detector_node",
    inputs=_by_topic(_TF, _TF_STATIC, _TENSORS, _CLOUD),
    outputs={
        OBJECTS: Output("vision_msgs/msg/Detection3DArray"),
        MARKERS: Output("visualization_msgs/msg/MarkerArray"),
        STATIC_POINTS: Output(CLOUD_TYPE),
        OBSTACLE_POINTS: Output(CLOUD_TYPE),
        AUTOWARE_OBJECTS: Output("autoware_perception_msgs/msg/DetectedObjects"),
        PROCESSING_TIME: Output(f"{_DEBUG_TYPES}/Float64Stamped"),
        TRACKS: Output("vision_msgs/msg/Detection3DArray"),
        TRACK_VELOCITIES: Output(CLOUD_TYPE),
        TRACK_MARKERS: Output("visualization_msgs/msg/MarkerArray"),
        AUTOWARE_TRACKS: Output("autoware_perception_msgs/msg/TrackedObjects"),
    },
)
LOCALIZER = Wiring(
    node="localizer_node",
    inputs=_by_topic(_TF, _TF_STATIC, _INITIAL_POSE, _PREDICTION, _GNSS, _IMU, _CLOUD),
    outputs={
        POSE: Output(POSE_TYPE, latched=True, depth=1),
        POSE_STAMPED: Output("geometry_msgs/msg/PoseStamped"),
        ODOMETRY: Output("nav_msgs/msg/Odometry"),
        PATH: Output("nav_msgs/msg/Path"),
        MAP: Output(CLOUD_TYPE, latched=True, depth=1),
        ALIGNED_POINTS: Output(CLOUD_TYPE),
        TF: Output(TF_TYPE, depth=100),
        EXE_TIME: Output(f"{_DEBUG_TYPES}/Float32Stamped"),
        ITERATIONS: Output(f"{_DEBUG_TYPES}/Int32Stamped"),
        PROBABILITY: Output(f"{_DEBUG_TYPES}/Float32Stamped"),
        LIKELIHOOD: Output(f"{_DEBUG_TYPES}/Float32Stamped"),
    },
)
INPUTS = {**DETECTOR.inputs, **LOCALIZER.inputs}  # all that a recording can hold


def played_as(topic: str) -> str:
    """Return the player's own name for the topic on which it publishes an input."""
    return topic.replace("~/input/", "~/output/")
