"""Which stages a replay has, and which of them get a process of their own."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Mapping
from functools import partial

from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.compute.threads import CORES
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.messages.protocols import TFMessage
from lidar_detection_py.pipelines.detector_node_config import DetectorNodeConfig
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig
from lidar_detection_py.pipelines.topics import CLOUD, DETECTOR, LOCALIZER, TENSORS
from lidar_detection_py.recordings.recording import Recording, drop_children_of
from lidar_detection_py.replay import base_frame
from lidar_detection_py.replay.chain import Chain, Facts, Stage
from lidar_detection_py.replay.finishing import Finisher, finished
from lidar_detection_py.replay.frames import Frame, read_frames
from lidar_detection_py.replay.loaded import Loaded
from lidar_detection_py.replay.offline_nodes import OfflineDetector, OfflineLocalizer
from lidar_detection_py.replay.scheduling import read_ahead, schedule

_LONG_RUN = 500  # frames, which make up for the start of more processes
_LONG_RUN_IN_SUITE = 2000  # and for loading the map and the model again in them
_MANY_CORES = 4
_MOST_FINISHERS = 5


class Stages:
    """The localizer, the detector or both, and after them the stage that finishes each frame.

    Args:
        recording: What they will be fed.
        detector: The detector node's parameters. With neither a model nor tensors, it finds
            obstacles, unless they turn that off.
        localizer: The localizer node's parameters. It runs if they name a map.
        has_bag: Whether their messages are written.
        loaded: The maps and networks of earlier runs, to use again.

    Attributes:
        detector, localizer: The settings of each, or None if it does not run.
        settings: The same by the node's name, for those that run.
        total: The number of frames to expect.
    """

    def __init__(
        self,
        recording: Recording,
        detector: Mapping[str, object],
        localizer: Mapping[str, object],
        has_bag: bool,
        loaded: Loaded | None,
    ) -> None:
        self._recording = recording
        self.total = recording.counts.get(CLOUD) or recording.counts[TENSORS]
        self.detector = _detector_config(recording, detector)
        self.localizer, self._reversed_links = _localizer_config(recording, localizer)
        configs = {DETECTOR.node: self.detector, LOCALIZER.node: self.localizer}
        self.settings = {node: config for node, config in configs.items() if config}
        self._uses_tensors = bool(self.detector and not self.detector.detects_in_clouds)
        self._check_inputs()

        self._makers: dict[str, Callable[[Loaded], Stage]] = {}  # by node, in their order
        if self.localizer:
            self._makers[LOCALIZER.node] = partial(OfflineLocalizer, self.localizer, has_bag)
        if self.detector:
            self._makers[DETECTOR.node] = partial(
                OfflineDetector,
                self.detector,
                has_bag,
                is_first=not self.localizer,
                has_real_frames=recording.has_real_frames,
            )
        self._here: list[Stage] = []
        self._chain: Chain | None = None
        self._start(has_bag, loaded)

    def warm_up(self) -> None:
        for stage in self._here:
            stage.warm_up()
        if self._chain:
            self._chain.warm_up()

    def frames(self) -> Generator[Frame, None, None]:
        """Yield the recording's frames, each through all stages. Close it when done."""
        roles = [CLOUD, TENSORS] if self._uses_tensors else [CLOUD]
        recorded_roles = [role for role in roles if role in self._recording.counts]
        scheduled = schedule(self._recording, recorded_roles)
        devices = [stage.facts(is_final=False).device for stage in self._here]
        with contextlib.closing(read_ahead(scheduled, devices)) as items:
            frames = read_frames(items, self.total, self._adapt_tf)
            for stage in self._here:
                frames = map(stage.process, frames)
            yield from self._chain.process(frames) if self._chain else map(finished, frames)

    def facts(self) -> dict[str, Facts]:
        """Return what each node has to tell after the run, by its name."""
        facts = [stage.facts(is_final=True) for stage in self._here]
        if self._chain:
            facts += self._chain.facts
        return dict(zip(self._makers, facts, strict=True))

    def close(self) -> None:
        if self._chain:
            self._chain.close()

    def _check_inputs(self) -> None:
        if not self.settings:
            raise InputError(
                "the recording has no tensors, and obstacles are off; give a map or a model"
            )
        if CLOUD not in self._recording.counts and (self.localizer or not self._uses_tensors):
            raise InputError(
                "the recording has tensors, but no cloud for the map, the model or obstacles"
            )

    def _start(self, has_bag: bool, loaded: Loaded | None) -> None:
        """Load the map and the model, here or in other processes."""
        is_spread = self.total >= _LONG_RUN and CORES >= _MANY_CORES
        finishers = min(CORES // 2, _MOST_FINISHERS) if has_bag else 1
        if is_spread and (loaded is None or self.total >= _LONG_RUN_IN_SUITE):
            makers = [partial(make, Loaded()) for make in self._makers.values()]
            chain = Chain(makers, Finisher, finishers)
            if self._has_loaded(chain, is_in_suite=loaded is not None):
                self._chain = chain
                return
            chain.close()
        self._here = [make(loaded or Loaded()) for make in self._makers.values()]
        if is_spread and has_bag:
            self._chain = Chain([], Finisher, finishers)
            self._chain.load()

    def _has_loaded(self, chain: Chain, is_in_suite: bool) -> bool:
        """A GPU may take only one process, or be short of memory. Other failures recur here."""
        try:
            chain.load()
        except (OSError, MemoryError, RuntimeError):
            return False
        devices = {facts.device for facts in chain.facts}
        if is_in_suite:  # this process may be the one that has the GPU
            devices |= {choose_device(config.device) for config in self.settings.values()}
        return len(devices) == 1

    def _adapt_tf(self, message: TFMessage) -> None:
        if self.localizer:
            drop_children_of(self.localizer.map_frame, message)
            base_frame.reverse_links(self._reversed_links, message)


def _detector_config(
    recording: Recording, parameters: Mapping[str, object]
) -> DetectorNodeConfig | None:
    has_network = bool(parameters.get("model")) or TENSORS in recording.counts
    parameters = {"obstacles": not has_network, **parameters}
    return DetectorNodeConfig.of(parameters) if has_network or parameters["obstacles"] else None


def _localizer_config(
    recording: Recording, parameters: Mapping[str, object]
) -> tuple[LocalizerNodeConfig | None, set[base_frame.Link]]:
    if not parameters.get("map"):
        return None, set()
    # Nothing would trigger it, and a replay must not touch the vehicle's saved pose.
    config = LocalizerNodeConfig.of(parameters)
    config = dataclasses.replace(config, start_active=True, pose_file="")
    return base_frame.fitted_to_tf(config, recording)
