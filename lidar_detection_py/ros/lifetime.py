"""What ties a process to the one that started it."""

import shutil

# The variable that the launch files set. They read the user's parameter files, and pass their own.
LAUNCHED = "LIDAR_DETECTION_LAUNCHED"

# Before a command, these words end it with its parent, however that ends. They need util-linux.
WITH_PARENT = ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
