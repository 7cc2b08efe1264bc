"""Runs `snap` with something to do at a pause point: driver.py ACTION:POINT:OCCURRENCE ARGUMENT...

The point `*` stands for any. `list` prints every point that is passed.
"""

import errno
import os
import signal
import sys
import time

from snapstore import pause
from snapstore_cli.main import main

action, point, occurrence = sys.argv[1].split(":")
seen = 0


def hook(name):
    global seen
    if point not in (name, "*"):
        return
    seen += 1
    if action == "list":
        print("point", name, file=sys.stderr, flush=True)
    elif seen != int(occurrence):
        return
    elif action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "fail":
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    elif action == "slow":
        time.sleep(0.7)
    elif action == "wait":
        print("paused", file=sys.stderr, flush=True)
        sys.stdin.readline()


pause.hook = hook
sys.exit(main(sys.argv[2:]))
