"""A script that removes the folder that it is given, once its standard input closes.

Each line of the input names a process group to kill first. It needs only the standard library.
"""

import os
import signal
import sys
import time

_ATTEMPTS, _PAUSE_SECONDS = 50, 0.1


def main(folder: str) -> None:
    # A service manager or a job scheduler stops a job by sending SIGTERM to all its processes.
    for name in ("SIGHUP", "SIGINT", "SIGTERM"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    leaders = sys.stdin.read().split()

    import shutil  # most guards are killed before they get here
    from contextlib import suppress

    for leader in leaders:
        with suppress(OSError):
            getattr(os, "killpg", os.kill)(int(leader), 9)
    # A back end that is being killed may still be adding files.
    for _ in range(_ATTEMPTS):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1])
