"""The motion modes, and their noise in a fixed frame and in the sensor's."""

from typing import NamedTuple


class Mode(NamedTuple):
    """One mode's process noise, as the standard deviations that build up in a second."""

    along: float  # of the velocity along the heading
    across: float
    yaw_rate: float
    position: float  # a detector's error drifts as the view changes, and that is not motion
    yaw: float
    duration: float  # seconds for which an object typically stays in the mode


class MotionModel(NamedTuple):
    """How objects move in a kind of frame, and how closely the filters follow the detections."""

    is_fixed: bool
    modes: tuple[Mode, Mode, Mode]  # STANDING, MANOEUVRING, CRUISING
    standing_share: float  # of new objects
    jerk: float  # the process noise of a manoeuvring vehicle's acceleration
    frame_yaw_rate: float  # the process noise of the frame's own turning
    centre_noise: float  # of a detection with the best score
    yaw_noise: float  # the same, for a box as long as a car
    doubt_exponent: float  # the worst score has e to this power times the centre noise


FIXED_FRAME = MotionModel(
    is_fixed=True,
    modes=(
        Mode(along=0.0, across=0.0, yaw_rate=0.0, position=0.29, yaw=0.03, duration=15.0),
        Mode(along=1.0, across=0.36, yaw_rate=0.3, position=0.13, yaw=0.12, duration=6.0),
        Mode(along=0.035, across=0.13, yaw_rate=0.0, position=0.17, yaw=0.12, duration=3.3),
    ),
    standing_share=0.3,
    jerk=1.2,
    frame_yaw_rate=0.0,
    centre_noise=0.09,
    yaw_noise=0.045,
    doubt_exponent=1.8,
)
# Here every object also shows the sensor's own braking and turning.
SENSOR_FRAME = MotionModel(
    is_fixed=False,
    modes=(
        Mode(along=0.0, across=0.0, yaw_rate=0.0, position=0.1, yaw=0.03, duration=3.0),
        Mode(along=2.3, across=3.0, yaw_rate=0.5, position=0.1, yaw=0.035, duration=1.0),
        Mode(along=1.3, across=1.0, yaw_rate=0.17, position=0.05, yaw=0.035, duration=2.5),
    ),
    standing_share=0.1,
    jerk=0.0,
    frame_yaw_rate=0.05,
    centre_noise=0.1,
    yaw_noise=0.03,
    doubt_exponent=0.6,
)
