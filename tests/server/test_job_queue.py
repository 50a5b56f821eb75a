"""Fair scheduling of several users' jobs."""

import threading

import pytest
from browser_support import wait_until

from cellplasticity_server.errors import QueueFullError
from cellplasticity_server.jobs import MAX_RUNNING_JOBS_FOR_IDLE_USER, Job, JobQueue


class BlockingQueue(JobQueue):
    """A queue whose jobs run until `finish_job` is called. A job's owner is the first letter of its name."""

    def __init__(self, max_jobs):
        super().__init__(max_jobs)
        self.events = {}

    def submit_jobs(self, *names):
        for name in names:
            self.events[name] = threading.Event()
            self.enqueue_job(Job("annotate", name, name[0], lambda job: self.events[job.layer].wait()))

    def finish_job(self, name):
        self.events[name].set()
        wait_until(lambda: name not in self.list_running_names())

    def list_running_names(self):
        with self._lock:
            return {job.layer for job in self.list_jobs() if job.state == "running"}


@pytest.fixture
def queue():
    yield (queue := BlockingQueue(max_jobs=5))
    for event in queue.events.values():
        event.set()


def test_full_queue_of_one_user_does_not_block_another(queue):
    queue.submit_jobs("a1", "a2", "a3", "a4", "a5")
    with pytest.raises(QueueFullError, match="5 of your jobs"):
        queue.submit_jobs("a6")
    queue.submit_jobs("b1", "b2")
    assert queue.list_running_names() == {"a1", "a2", "b1"}


def test_free_slot_goes_to_user_with_fewest_running_jobs(queue):
    queue.submit_jobs("a1", "a2", "a3", "b1", "b2")
    queue.finish_job("a1")
    queue.finish_job("b1")
    assert queue.list_running_names() == {"a2", "b2"}


def test_users_take_turns_when_all_slots_are_used(queue):
    queue.submit_jobs(*(f"{owner}1" for owner in "abcd"), "a2", "a3", "e1", "e2", "f1")
    start_order = []
    for name in ("a1", "e1", "f1", "a2", "e2"):
        running_names = queue.list_running_names()
        assert len(running_names) == MAX_RUNNING_JOBS_FOR_IDLE_USER
        queue.finish_job(name)
        start_order += queue.list_running_names() - running_names
    assert start_order == ["e1", "f1", "a2", "e2", "a3"]
