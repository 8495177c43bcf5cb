"""Starting another Python process on this package.

`multiprocessing` cannot: a Dask worker may have no children of its kind, a fork is unsafe once CUDA
or threads have started, and its other ways run the user's main module again.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import IO

_START = """\
import socket, sys
sys.path[:] = sys.argv[2:]
from {module} import {name}
{name}(socket.socket(fileno=int(sys.argv[1])))
"""


def start(
    serve: Callable[[socket.socket], None],
    environment: Mapping[str, str] | None = None,
    log: IO[bytes] | None = None,
    descriptors: Sequence[int] = (),
) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """Return a new process and a connection to it.

    Args:
        serve: A module's function, which the process calls with its end of the connection.
        environment: Its variables; by default this process's.
        log: Where it prints; by default where this process does.
        descriptors: Open files that it inherits, under the same numbers.
    """
    ours, theirs = socket.socketpair()
    script = _START.format(module=serve.__module__, name=serve.__name__)
    search_path = [os.path.abspath(folder) for folder in sys.path]
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", script, str(theirs.fileno()), *search_path],
            stdin=subprocess.PIPE,  # it closes when this process ends
            stdout=log,
            stderr=log,
            pass_fds=[theirs.fileno(), *descriptors],
            env=environment,
            start_new_session=True,  # Ctrl-C is for this process to handle
        )
    return process, ours
