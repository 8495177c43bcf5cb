"""The nodes' base classes. They change nothing outside themselves; see process.py for the rest."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, TypeVar

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from lidar_detection_py.compute.gpus import load_cupy
from lidar_detection_py.core.errors import InputError
from lidar_detection_py.pipelines.node_config import NodeConfigT
from lidar_detection_py.pipelines.outlet import Outlet
from lidar_detection_py.pipelines.pipeline import Pipeline
from lidar_detection_py.pipelines.topics import Wiring
from lidar_detection_py.pipelines.transform_tree import TransformTree
from lidar_detection_py.ros import parameters
from lidar_detection_py.ros.diagnostics import REPORT_PERIOD, Diagnostics
from lidar_detection_py.ros.feeds import Feeds
from lidar_detection_py.ros.inputs import Inputs
from lidar_detection_py.ros.logs import THREAD_LOGGER
from lidar_detection_py.ros.outputs import Publishers
from lidar_detection_py.ros.worker import Job, Worker

PipelineT = TypeVar("PipelineT", bound=Pipeline)

_TF_PATIENCE = 0.05  # seconds
_log = logging.getLogger(__name__)


class WorkerNode(Node):
    """A node with a thread for its long work. An exception there is raised by the executor."""

    def __init__(self, node_name: str, **options: Any) -> None:
        super().__init__(node_name, **options)
        self.is_done = False  # a node that ends by itself sets it, and `process.run` returns
        self._failed = self.create_guard_condition(self._raise_failure)
        self._workers: list[Worker] = []
        self.worker = self.new_worker()

    def destroy_node(self) -> None:
        for worker in reversed(self._workers):  # first, since a running job may publish
            worker.stop()
        super().destroy_node()

    def new_worker(self) -> Worker:
        """Return another thread, which logs under this node's name and ends with it."""
        worker = Worker(on_failure=self._failed.trigger)
        self._workers.append(worker)
        worker.call(lambda: THREAD_LOGGER.set(self.get_logger()))
        return worker

    def every(self, seconds: float, callback: Callable[[], object]) -> None:
        """Start a timer on the steady clock, since a paused bag stops the simulated one."""
        self.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    @contextlib.contextmanager
    def _destroyed_on_error(self) -> Iterator[None]:
        """For constructors: a node that is refused leaves no thread, and no name in the graph."""
        try:
            yield
        except Exception:
            WorkerNode.destroy_node(self)
            raise

    def _raise_failure(self) -> None:
        for worker in self._workers:
            if worker.failure:
                raise worker.failure


class PipelineNode(WorkerNode, Generic[NodeConfigT, PipelineT]):
    """Runs a pipeline between the topics of its table. It is ready once it is built.

    Args:
        wiring: The pipeline's inputs and outputs.
        config_type: The settings that the node's parameters make.
        node_name: The node's name.
        feeds: Subscriptions that are shared with other nodes. Their maker starts them, with
            the node that is destroyed first. By default the node has its own.
        **options: Those of rclpy's Node, such as `namespace`, `parameter_overrides`, `cli_args`
            and `context`.

    Raises:
        InputError: A setting, or a file that one names, cannot be used.
    """

    def __init__(
        self,
        wiring: Wiring,
        config_type: type[NodeConfigT],
        node_name: str,
        feeds: Feeds | None = None,
        **options: Any,
    ) -> None:
        # A misspelt parameter can only be noticed if all that are given are declared.
        options["automatically_declare_parameters_from_overrides"] = True
        super().__init__(node_name, **options)
        with self._destroyed_on_error():
            given = parameters.given_parameters(self)
            config = self.worker.call(lambda: config_type.of(given))
            parameters.declare_settings(self, config)
            outlet = Publishers(self, wiring.outputs)
            self.pipeline = self.worker.call(lambda: self._start_pipeline(config, outlet))
            self.diagnostics = Diagnostics(
                self, self.pipeline.health, self.pipeline.device, config.input_timeout
            )
            self.inputs = Inputs(
                self.pipeline, self.worker, self.diagnostics, self._main_topics(config)
            )
            own_feeds = feeds or Feeds()
            for entry in wiring.inputs.values():
                self.inputs.subscribe(self, entry, own_feeds)
            if feeds is None:
                own_feeds.start(self)
            self.every(REPORT_PERIOD, self._tick)

    def _make_pipeline(
        self, config: NodeConfigT, frames: TransformTree, outlet: Outlet
    ) -> PipelineT:
        raise NotImplementedError

    def _main_topics(self, config: NodeConfigT) -> Collection[str]:
        """Return the inputs whose frames give results."""
        raise NotImplementedError

    def _tick(self) -> None:
        self.diagnostics.report()

    def _submit(self, subject: str, job: Job) -> None:
        """Queue a job behind the frame in hand. It may raise what a handler may."""
        self.worker.submit(subject, lambda: self.diagnostics.attempt(subject, job))

    def _start_pipeline(self, config: NodeConfigT, outlet: Outlet) -> PipelineT:
        """Runs on the worker's thread, as all the pipeline's GPU work does."""
        pipeline = self._make_pipeline(_on_its_gpu(config), TransformTree(_TF_PATIENCE), outlet)
        self.get_logger().info(
            "Warming up; the very first start compiles the kernels, which takes about 15 s, "
            "or longer on a slow or busy machine"
        )
        pipeline.warm_up()
        return pipeline


def _on_its_gpu(config: NodeConfigT) -> NodeConfigT:
    """Make `config.gpu` this thread's GPU. Where there is no such GPU, "auto" becomes "cpu"."""
    if config.device == "cpu" or config.gpu == 0:  # a new thread starts on GPU 0
        return config
    try:
        load_cupy().cuda.Device(config.gpu).use()
    except Exception as error:  # CuPy, the driver and the runtime each raise types of their own
        problem = f"GPU {config.gpu} cannot be used ({str(error).strip()})"
        if config.device == "cuda":
            raise InputError(f"device is 'cuda', but {problem}") from None
        _log.warning("Using the CPU: %s", problem)
        return config.updated({"device": "cpu"})
    return config
