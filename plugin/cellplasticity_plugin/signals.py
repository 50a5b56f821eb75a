"""Handle SIGTERM by raising SystemExit, so that cleanup code removes partial files and stops child processes."""

import os
import signal
import sys
import threading


def exit_on_sigterm(status: int) -> None:
    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        # Python discards an exception raised inside a finalizer, so send the signal again.
        if isinstance(unraisable.exc_value, SystemExit):
            retry_timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM))
            retry_timer.daemon = True
            retry_timer.start()
        else:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = handle_unraisable
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(status))
