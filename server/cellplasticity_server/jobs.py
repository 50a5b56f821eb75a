"""Background jobs: a bounded queue with fair scheduling, progress reporting and cancellation."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from pydantic import BaseModel, Field

from cellplasticity.contract.progress import WAITING_MESSAGE
from cellplasticity.engine.portal_datasets import reader_groups
from cellplasticity.errors import CancelledError, NotFoundError
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.messages import Message
from cellplasticity.presentation.rendering import render_for_panel
from cellplasticity_server.errors import QueueFullError, describe_error

# Two, so that a knockout is not blocked by one long analysis.
MAX_RUNNING_JOBS = 2
# The higher limit for a user with no running job, so that other users' long analyses do not block them.
MAX_RUNNING_JOBS_FOR_IDLE_USER = 4
# Up to this many running jobs that have already published their layer count towards neither limit.
MAX_PUBLISHED_RUNNING_JOBS = 2
MAX_FINISHED_JOBS = 1000
CANCEL_TIMEOUT_SECONDS = 30

State = Literal["queued", "running", "done", "failed", "cancelled"]


class JobAccepted(BaseModel):
    job: str
    layer: str


class JobState(JobAccepted):
    annotator: str
    owner: str | None
    state: State
    progress: float = Field(description="From 0 to 1.")
    message: str
    published: bool = Field(description="Whether the layer is already usable, although the job may still be running.")
    cancelling: bool
    error: str | None = Field(description="The error message of a failed job.")
    plain: str | None = Field(description="The error message with the panel's field titles for parameter names.")
    seconds: float


@dataclass
class Job:
    annotator: str
    layer: str
    owner: str | None
    function: Callable[[Job], object] | None
    # Jobs with equal keys compute the same result.
    deduplication_key: str | None = None
    # Names of the other layers that the job stores.
    dependency_layers: Collection[str] = ()
    # Whether the job runs in the worker that is reserved for knockouts. Such jobs have slots of their own.
    uses_reserved_worker: bool = False
    # The submitter's `reader_groups`. The job's name and messages may mention any dataset that they can read.
    groups: frozenset[str] | None = field(default_factory=reader_groups.get)
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: State = "queued"
    progress: float = 0.0
    message: str = ""
    error: Message | None = None
    published: bool = False
    cancelling: bool = False
    submit_time: float = field(default_factory=time.monotonic)
    end_time: float | None = None
    on_waiting: Callable[[], None] = field(default=lambda: None)

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    def report_progress(self, fraction: float, message: str = "") -> None:
        """Record progress. Raise CancelledError if cancellation was requested, which stops the job's function."""
        if self.cancelling:
            raise CancelledError
        self.progress = max(self.progress, min(float(fraction), 1.0))
        was_waiting = self.message == WAITING_MESSAGE
        self.message = message or self.message
        if self.message == WAITING_MESSAGE and not was_waiting:
            self.on_waiting()

    def to_accepted_response(self) -> dict[str, Any]:
        return JobAccepted(job=self.id, layer=self.layer).model_dump()

    def describe(self) -> dict[str, Any]:
        computed_fields = {
            "message": redact_paths(self.message),
            "error": redact_paths(self.error),
            "plain": self.error and render_for_panel(self.error, self.annotator),
            "cancelling": self.cancelling and self.is_active,
            "seconds": round((self.end_time or time.monotonic()) - self.submit_time, 3),
        }
        return JobState.model_validate(vars(self) | self.to_accepted_response() | computed_fields).model_dump()


class JobQueue:
    """Runs jobs in threads: round-robin between users, and in submission order for each user.

    `max_jobs` limits each user's active jobs. A job that is waiting for a lock does not occupy a slot.
    """

    def __init__(self, max_jobs: int) -> None:
        self._max_jobs = max_jobs
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Condition()
        # The sequence number of each user's most recently started job.
        self._last_start_by_owner: dict[str | None, int] = {}
        self._start_counter = count()

    def list_jobs(self) -> list[Job]:
        with self._lock:
            return list(self._jobs.values())

    def list_active_jobs(self) -> list[Job]:
        return [job for job in self.list_jobs() if job.is_active]

    def get_job(self, job_id: str) -> Job:
        job = self._jobs.get(job_id)
        if job is None:
            raise NotFoundError(f"There is no job {job_id!r}. A viewer forgets its jobs when it restarts.")
        return job

    def enqueue_job(self, job: Job) -> Job:
        with self._lock:
            if sum(other.owner == job.owner for other in self.list_active_jobs()) >= self._max_jobs:
                raise QueueFullError(
                    f"{self._max_jobs} of your jobs are already running or waiting, which is the limit. "
                    "Wait for one to finish, or cancel one."
                )
            finished_jobs = [other for other in self._jobs.values() if not other.is_active]
            for expired_job in finished_jobs[:-MAX_FINISHED_JOBS]:
                del self._jobs[expired_job.id]
            self._jobs[job.id] = job
            job.on_waiting = self._start_queued_jobs
            self._start_queued_jobs()
        return job

    def cancel_job(self, job: Job, wait: bool = False) -> None:
        with self._lock:
            job.cancelling = True
            if job.state == "queued":
                self._finish_job(job, "cancelled")
            self._lock.wait_for(lambda: not (wait and job.is_active), CANCEL_TIMEOUT_SECONDS)

    def mark_published(self, job: Job) -> None:
        """Record that the job's layer is usable, although the job may continue to refine it."""
        with self._lock:
            job.published = True
            self._start_queued_jobs()

    def _start_queued_jobs(self) -> None:
        with self._lock:
            while job := self._select_next_job(True) or self._select_next_job(False):
                job.state = "running"
                self._last_start_by_owner[job.owner] = next(self._start_counter)
                threading.Thread(target=self._run_job, args=(job,), name=f"job {job.layer}", daemon=True).start()

    def _select_next_job(self, uses_reserved_worker: bool) -> Job | None:
        """Return the queued job of the user with the fewest slots and then the oldest start, if it can have a slot."""
        active_jobs = [job for job in self.list_active_jobs() if job.uses_reserved_worker == uses_reserved_worker]
        running_jobs = [job for job in active_jobs if job.state == "running" and job.message != WAITING_MESSAGE]
        exempt_jobs = [job for job in running_jobs if job.published][:MAX_PUBLISHED_RUNNING_JOBS]
        slot_counts = Counter(job.owner for job in running_jobs if job not in exempt_jobs)
        next_job = min(
            (job for job in active_jobs if job.state == "queued"),
            key=lambda job: (slot_counts[job.owner], self._last_start_by_owner.get(job.owner, -1)),
            default=None,
        )
        if next_job is None:
            return None
        max_slots = MAX_RUNNING_JOBS if slot_counts[next_job.owner] else MAX_RUNNING_JOBS_FOR_IDLE_USER
        return next_job if slot_counts.total() < max_slots else None

    def _run_job(self, job: Job) -> None:
        assert job.function is not None
        try:
            job.function(job)
        except CancelledError:
            self._finish_job(job, "cancelled")
        except BaseException as error:
            job.error = describe_error(error)
            self._finish_job(job, "failed")
        else:
            job.progress = 1.0
            self._finish_job(job, "done")

    def _finish_job(self, job: Job, state: State) -> None:
        with self._lock:
            # Release the function: its parameters can include a selection of millions of rows.
            job.function, job.end_time, job.state = None, time.monotonic(), state
            self._start_queued_jobs()
            self._lock.notify_all()
