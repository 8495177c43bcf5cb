"""Ending a process with the one that started it, however that one ends."""

import shutil

# The words to put before a command. util-linux has the tool.
WITH_PARENT = ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
