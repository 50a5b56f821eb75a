"""Entry point of a portal's viewer process: the command line, terminated when the portal exits."""

import os
import signal
import threading
import time

import psutil

from cellplasticity_plugin.cli import main


def _exit_with_parent(parent: psutil.Process) -> None:
    # Both checks are needed: on Windows an orphan keeps its parent's PID, and elsewhere a zombie counts as running.
    while parent.is_running() and os.getppid() == parent.pid:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=(psutil.Process(os.getppid()),), daemon=True).start()
    main()
