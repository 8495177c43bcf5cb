"""Work for a suite's processes that ends in each way that a run can."""

import os
import signal
import time

from lidar_detection_py.replay.suite.cases import Case, Status


def passing(name, note_progress):
    facts = {"process": str(os.getpid()), "worker": str(os.getppid())}
    return Case(name, Status.PASSED, rows=list((facts | os.environ).items()))


def slow(name, seconds, note_progress):
    for _ in range(round(seconds / 0.05)):
        time.sleep(0.05)
        note_progress()
    return passing(name, note_progress)


def stuck_at_first(name, file, note_progress):
    """The first attempt writes its own and its worker's ids to the file, and never ends."""
    if not file.exists():
        file.with_suffix(".draft").write_text(f"{os.getpid()} {os.getppid()}")
        file.with_suffix(".draft").rename(file)
        slow(name, 600, note_progress)
    return passing(name, note_progress)


def crashing(note_progress):
    os.kill(os.getpid(), signal.SIGSEGV)


def buggy(note_progress):
    return 1 / 0


def hanging(note_progress):
    time.sleep(600)


def killing_its_worker(note_progress):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)
