"""The options that say which of a bag's topics feeds each of the pipelines' inputs.

Like the table of inputs, it imports nothing heavy, so that `--help` can read it.
"""

from lidar_detection_py.pipelines.topics import INPUTS, TF_TYPE, Delivery, Input

NO_TOPIC = "none"
NEAREST_TOPIC = "auto"  # the topic of that type whose name is most like the cloud's, if any

_SHORT_NAMES = {"pointcloud": "cloud", "tensors": "tensor"}

# By the option's name, such as cloud_topic. TF is chosen by its namespace instead.
TOPIC_OPTIONS = {
    f"{_SHORT_NAMES.get(entry.name, entry.name)}_topic": entry
    for entry in INPUTS.values()
    if entry.type != TF_TYPE
}


def flag_of(option: str) -> str:
    """Return an option as it is typed on the command line."""
    return "--" + option.replace("_", "-")


def help_of(entry: Input) -> str:
    """Return what an input's option means, and what happens without it."""
    if entry.delivery is Delivery.FRAME:
        return "needed if the bag has several"
    if entry.argument:
        return entry.argument.help
    return f"default: {entry.topic}, if the bag has it; or {NO_TOPIC}"
