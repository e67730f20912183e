"""The jobs that a party has admitted and that have not ended."""

import threading
from collections import Counter, OrderedDict

from covault.messages.requests import Removal
from covault.party.classes.hosted import HostedClass
from covault.party.jobs.job import PartyJob, Uploads, failure
from covault.party.jobs.signatures import REQUEST
from covault.party.limits import Throttled
from covault.store.events import Withdrawn
from covault.store.records import Change, Ending
from covault_compiler.errors import Error, PartyUnavailable

MAX_SLOTS = 20_000
_KEPT_ANSWERS = 10_000


class Jobs:
    """Finds a party's live jobs, limits their number, and ends each when its class's ledger does."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # never held while taking another
        self.changed = threading.Event()
        self._jobs: dict[str, PartyJob] = {}
        # They ended at once, and are remembered only for their clients' polls.
        self._answered = OrderedDict[str, PartyJob]()
        self._slots = Counter[bool]()  # by whether anyone could have taken them

    def find(self, job_id: str) -> PartyJob | None:
        """A live job, or one whose answer is still held."""
        return self._jobs.get(job_id) or self._answered.get(job_id)

    def all(self) -> list[PartyJob]:
        """The jobs that have not ended."""
        with self.lock:
            return list(self._jobs.values())

    def require_room(self, from_anyone: bool) -> None:
        """Tables that are open to all get half the slots, so that strangers cannot shut out the rest."""
        if self._slots.total() >= MAX_SLOTS or (from_anyone and self._slots[True] >= MAX_SLOTS // 2):
            raise Throttled("the party has too many jobs waiting; try again later")

    def add(self, job: PartyJob) -> None:
        """Counts a job against the limits, and wakes the dispatcher if it has all its shares."""
        with self.lock:
            self._jobs[job.id] = job
            self._slots[job.from_anyone] += job.slots
        if not job.missing:
            self.changed.set()

    def answer(self, job: PartyJob, ending: Ending) -> None:
        """Ends a job that was never added."""
        job.end(ending)
        with self.lock:
            self._answered[job.id] = job
            if len(self._answered) > _KEPT_ANSWERS:
                self._answered.popitem(last=False)

    def overtake(self, hosted: HostedClass, batch: str) -> bool:
        """An attempt that was held up must not bring a batch back. Says whether there is any."""
        own = (job for job in self.all() if job.hosted is hosted and job.request.kind == "contribution")
        attempts = [job for job in own if job.signed.key == batch]
        for job in attempts:
            job.overtake()
        return bool(attempts)

    def restore(self, hosted: HostedClass) -> None:
        """Takes up the queries that have a checkpoint, after a restart."""
        for job_id, checkpoint in hosted.ledger.checkpoints.items():
            if job_id not in self._jobs:
                request = REQUEST.validate_json(checkpoint.request.payload)
                job = PartyJob(hosted, checkpoint.request, request, Uploads())
                job.interrupt(PartyUnavailable("a party has restarted"))
                self.add(job)

    def apply(self, hosted: HostedClass, change: Change) -> None:
        """Follows a change to a class's ledger: ends, overtakes and restores the jobs that it concerns."""
        for job_id, ending in change.endings.items():
            self._remove(job_id, ending)
        for event in change.events:
            if isinstance(event, Withdrawn) and event.batch not in change.removals:
                self.overtake(hosted, event.batch)
        for job in self.all() if None in change.removals.values() else ():
            if job.hosted is not hosted or not isinstance(job.request, Removal):
                continue
            if job.request.batch_of(job.signed) not in hosted.ledger.removals:
                self._remove(job.id, hosted.ledger.endings[job.id])
        self.restore(hosted)

    def fail(self, job: PartyJob, error: Error) -> None:
        """Ends a job on this party alone. One that an open test will decide cannot end so."""
        ledger = job.hosted.ledger
        with ledger.lock:
            if job.ended.done():
                return
            if ending := ledger.endings.get(job.id):  # a removal, which holds whatever the peer does
                return self._remove(job.id, ending)
            if ledger.is_deciding(job.id):
                return job.interrupt(error)
            try:
                ledger.end_job(job.id, job.labelled(failure(error)))
            except Error:
                self._remove(job.id, failure(error))  # the store is down too, and the client must still hear

    def fail_if_idle(self, job: PartyJob, error: Error) -> None:
        """Like `fail`, unless a run has the job."""
        if job.claim():
            self.fail(job, error)
            self.release(job)

    def release(self, job: PartyJob) -> None:
        """Ends a claim on a job, and wakes the dispatcher."""
        job.release()
        self.changed.set()

    def _remove(self, job_id: str, ending: Ending) -> None:
        with self.lock:
            job = self._jobs.pop(job_id, None)
            if job:
                self._slots[job.from_anyone] -= job.slots
        if job:
            job.end(ending)
