"""Maps and networks that one run has loaded, kept for the next runs of the same process."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

from lidar_detection_py.compute.device import choose_device
from lidar_detection_py.detection import DetectorConfig
from lidar_detection_py.detection.folders import ModelFiles
from lidar_detection_py.detection.networks.loading import Network, load_network
from lidar_detection_py.localization.maps.sources import open_map
from lidar_detection_py.localization.maps.tiles import TiledMap
from lidar_detection_py.localization.maps.voxel_map import Voxeliser, VoxelMap
from lidar_detection_py.pipelines.localizer_node_config import LocalizerNodeConfig

_MOST_KEPT = 2  # of each kind. A suite orders its runs by map and model.

Item = TypeVar("Item")


class _Shelf(Generic[Item]):
    """The items that were used last."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Item] = {}

    def get(self, key: Hashable, load: Callable[[], Item]) -> Item:
        if key in self._items:
            self._items[key] = self._items.pop(key)
        else:
            if len(self._items) == _MOST_KEPT:  # first, to make room for the new one
                del self._items[next(iter(self._items))]
            self._items[key] = load()
        return self._items[key]

    def forget(self, key: Hashable) -> None:
        del self._items[key]


class Loaded:
    """Holds only what no run changes, so a result does not depend on the runs before it.

    Files are known by their paths, so they must stay as they are while this lives.
    """

    def __init__(self) -> None:
        self._maps = _Shelf[VoxelMap | TiledMap]()
        self._networks = _Shelf[Network]()

    def map(self, config: LocalizerNodeConfig) -> VoxelMap | TiledMap:
        """Return the map that the settings name."""
        path = Path(config.map).expanduser()
        device = choose_device(config.device)
        key = (path.resolve(), config.resolution, device)
        opened = self._maps.get(
            key, lambda: open_map(path, Voxeliser(config.resolution, device), config.map_radius)
        )
        if isinstance(opened, TiledMap):  # it follows one vehicle
            self._maps.forget(key)
        return opened

    def network(self, files: ModelFiles, config: DetectorConfig, device: str) -> Network:
        """Return a model's network. The arguments are those of `load_network`."""
        about = DetectorConfig.about()
        settings = tuple(getattr(config, name) for name in about if not about[name].live)
        key = (files, settings, device)
        return self._networks.get(key, lambda: load_network(files, config, device))
