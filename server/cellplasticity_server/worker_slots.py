"""A limit on the worker processes of all viewers of a portal, because workers use most of its memory."""

from pathlib import Path

from filelock import FileLock, Timeout


class WorkerSlots:
    """One viewer's handle on `slot_count` lock files in `directory`. The system releases a dead viewer's slot."""

    def __init__(self, directory: Path, slot_count: int) -> None:
        self._locks = [FileLock(directory / f"{index}.lock", thread_local=False) for index in range(slot_count)]
        # This file exists while a viewer is waiting for a slot.
        self._request_path = directory / "request"

    @property
    def is_held(self) -> bool:
        return any(lock.is_locked for lock in self._locks)

    def try_acquire(self) -> bool:
        """Return whether this viewer holds or has acquired a slot. If not, request one from the other viewers."""
        if self.is_held:
            return True
        for lock in self._locks:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            # Any other waiting viewer repeats its request.
            self._request_path.unlink(missing_ok=True)
            return True
        self._request_path.touch()
        return False

    def release(self) -> None:
        for lock in self._locks:
            lock.release()

    def release_if_requested(self) -> None:
        """Release the slot if another viewer is waiting. Only the viewer that deletes the request releases its slot."""
        if self.is_held:
            try:
                self._request_path.unlink()
            except FileNotFoundError:
                return
            self.release()
