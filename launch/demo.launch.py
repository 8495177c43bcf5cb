"""The simulated drive, played through both nodes with the starter model."""

from lidar_detection_py.ros import launching


def generate_launch_description():
    town = str(launching.scratch_folder() / "town.npy")

    def nodes(arguments):
        return [
            launching.detector(arguments, model="starter", target_frame="base_link"),
            launching.localizer(arguments, map=town),
            launching.player(arguments),
        ]

    return launching.describe(
        nodes,
        "one_process",
        first=["write_demo_map", town],
        rate=("1.0", "The speed of playing."),
        loop=("true", "Start again at the end."),
        use_sim_time=("true", "Take the time from /clock."),
    )
