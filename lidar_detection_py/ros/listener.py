"""Taking subscriptions' messages without an executor.

rclpy's executors gather all of their nodes' services, timers and events anew, twice for each
message. That delays every scan, and with TF and an IMU it keeps the interpreter from the work.
"""

import time
from collections.abc import Sequence

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.context import Context
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.subscription import Subscription


class Unexecuted(ReentrantCallbackGroup):
    """The callback group of subscriptions that an executor must leave to `listen`."""

    def can_execute(self, entity: object) -> bool:
        return False


def listen(context: Context, subscriptions: Sequence[Subscription], seconds: float) -> None:
    """Run the subscriptions' callbacks for so long. Those that are ready together run in order."""
    end = time.monotonic() + seconds
    # As in rclpy's own wait_for_message. The zeros count other kinds of entities.
    wait_set = rclpy_implementation.WaitSet(len(subscriptions), 0, 0, 0, 0, 0, context.handle)
    while (remaining := end - time.monotonic()) > 0:
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(round(remaining * 1e9))
        ready = wait_set.get_ready_entities("subscription")
        for subscription in subscriptions:
            if subscription.handle.pointer in ready:
                _take(subscription)


def _take(subscription: Subscription) -> None:
    if taken := subscription.handle.take_message(subscription.msg_type, subscription.raw):
        message, _ = taken
        subscription.callback(message)
