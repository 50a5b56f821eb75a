"""Entry point of the worker process: run each call in a thread until the viewer closes stdin."""

import io
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from cellplasticity.contract.layer import Layer
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import CancelledError, InputError
from cellplasticity_server.errors import JobFailedError, describe_error
from cellplasticity_server.import_order import import_parents_first
from cellplasticity_server.worker import NICE_INCREMENT, MessageSender, WorkerUnpickler

# A new call has priority until it stores a layer, or for this long. The other calls pause when they report progress.
PRIORITY_SECONDS = 1.0


class CallPriorities:
    """Lets a new call, such as a knockout, reach its first result without competing for the GIL and the CPU."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._priority_ids: set[int] = set()

    def grant_priority(self, call_id: int) -> None:
        with self._condition:
            self._priority_ids.add(call_id)
        threading.Timer(PRIORITY_SECONDS, self.revoke_priority, [call_id]).start()

    def revoke_priority(self, call_id: int) -> None:
        with self._condition:
            self._priority_ids.discard(call_id)
            self._condition.notify_all()

    def wait_for_turn(self, call_id: int) -> None:
        """Unless `call_id` has priority, block until the calls that have it now have lost it."""
        with self._condition:
            if call_id not in (priority_ids := self._priority_ids.copy()):
                self._condition.wait_for(lambda: priority_ids.isdisjoint(self._priority_ids))


def _execute_call(
    workspace: Workspace,
    call_id: int,
    payload: bytes,
    send: MessageSender,
    cancelled_ids: set[int],
    priorities: CallPriorities,
) -> None:
    def report_progress(fraction: float, message: str) -> None:
        priorities.wait_for_turn(call_id)
        if call_id in cancelled_ids:
            raise CancelledError
        send((call_id, "progress", (float(fraction), message)))

    def report_layer(layer: Layer) -> None:
        send((call_id, "stored", layer.name))
        priorities.revoke_priority(call_id)
        # The viewer serves a preliminary layer before the call refines it. Only Linux has a nice value for each thread.
        if not layer.complete and sys.platform == "linux":
            os.nice(NICE_INCREMENT)

    priorities.grant_priority(call_id)
    try:
        unpickler = WorkerUnpickler(io.BytesIO(payload))
        unpickler.workspace = workspace
        function = unpickler.load()
        function(progress=report_progress, on_stored=report_layer)
    except (InputError, CancelledError) as error:
        send((call_id, "error", error))
    except BaseException as error:
        send((call_id, "error", JobFailedError(describe_error(error))))
    else:
        send((call_id, "done", None))
    finally:
        priorities.revoke_priority(call_id)


def main() -> None:
    # Redirect stdout to stderr, so that an annotator's output cannot corrupt the message stream.
    send = MessageSender(os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Make the Linux OOM killer prefer this process to the viewer.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    import_parents_first()
    cancelled_ids: set[int] = set()
    priorities = CallPriorities()
    with suppress(EOFError):
        workspace = pickle.load(sys.stdin.buffer)
        while True:
            call_id, payload = pickle.load(sys.stdin.buffer)
            if payload is None:
                cancelled_ids.add(call_id)
            else:
                arguments = (workspace, call_id, payload, send, cancelled_ids, priorities)
                threading.Thread(target=_execute_call, args=arguments, daemon=True).start()
    # Layer writes are atomic, so there is no need to wait for job threads.
    os._exit(0)


if __name__ == "__main__":
    main()
