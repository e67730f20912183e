"""A job on the parties, which goes on whether or not its client waits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from covault.client.connection.parties import Parties
from covault.client.connection.remote import PROMPT_SECONDS, NotFound, Remote
from covault.client.display.progress import ProgressBar
from covault.client.jobs.waiting import PATIENCE_SECONDS, Outage, patiently
from covault.crypto import envelopes, shares
from covault.crypto.keys import Identity
from covault.encoding.share import Share
from covault.messages.replies import Acknowledgement, Answer, Invitation, JobStatus, Logged
from covault.messages.requests import Signed
from covault_compiler.errors import Error, IntegrityError, PartyUnavailable

if TYPE_CHECKING:
    from covault.client.results.result import Result

_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.5, 4.0
_INTERRUPTION_SECONDS = 10.0
_REMARKS = {"queued": "waiting its turn", "interrupted": "waiting for a party"}

_O = TypeVar("_O", Acknowledgement, Invitation, Logged)


class JobLost(PartyUnavailable):
    """A party stopped before the job had a checkpoint, so it will not go on."""


class Job:
    """A handle on a job, with which to watch it, cancel it or fetch its result."""

    def __init__(self, parties: Parties, job_id: str, signer: Identity) -> None:
        self.id, self._parties, self._signer = job_id, parties, signer
        self._result: Result | None = None

    def status(self) -> JobStatus:
        """Its `state`, `progress` from 0 to 1, and `seconds_left`."""
        return self._ask(self._parties.a, 0)

    def cancel(self) -> None:
        """Stops the job on both parties, unless it has already ended."""
        self._parties.cancel(self.id, self._signer)

    def result(self, patience: float = PATIENCE_SECONDS) -> Result:
        """Waits for the query's answer, and checks it. It is fetched once.

        A party that is down gets `patience` seconds to come back. Ctrl-C ends only the wait, and `cancel` the job.
        """
        if self._result is None:
            with self.named_in_errors():
                with ProgressBar("Running the query") as progress:
                    statuses = self.wait(progress, patience=patience)
                self._result = self._read(statuses, patience)
        return self._result

    def outcome(
        self, kind: type[_O], progress: ProgressBar | None = None, brief: bool = False
    ) -> tuple[_O, list[Signed]]:
        """Waits for a job that changes a class. Gives what the parties agree that it did, and their signatures."""
        signed = [status.outcome for status in self.wait(progress, brief) if status.outcome]
        outcome = self._parties.agreed(kind, "outcome", signed)
        if outcome.job != self.id:
            raise IntegrityError("the parties answered for another job")
        return outcome, signed

    def wait(
        self, progress: ProgressBar | None = None, brief: bool = False, patience: float = 0
    ) -> list[JobStatus]:
        """Returns each party's status once both are done, or raises the job's error.

        A `brief` job has no progress to show, only a queue to wait in. `patience` is as for `result`.
        """
        outage, poll = Outage(), _LONGEST_POLL_SECONDS if brief else _POLL_SECONDS
        while True:
            statuses, silence = self._statuses(poll)
            failed = (status.fault for status in statuses if status.state == "failed")
            faults = [fault.exception() for fault in failed if fault]
            # When one party stops for a reason, the other may know only that it stopped.
            for fault in faults:
                if type(fault) is not PartyUnavailable:
                    raise fault
            if isinstance(silence, JobLost):
                raise silence
            if faults:
                raise JobLost(str(silence)) if silence else faults[0]
            if silence:
                if progress:
                    progress.update(None, remark=_REMARKS["interrupted"])
                outage.bear(silence, patience)
                continue
            if all(status.state == "done" for status in statuses):
                return statuses
            first = statuses[0]
            # A poll ends with its job, so longer ones cost little, and they spare a party with a long queue.
            poll = _POLL_SECONDS if first.progress else min(2 * poll, _LONGEST_POLL_SECONDS)
            if progress:
                progress.update(first.progress, first.seconds_left, _REMARKS.get(first.state, ""))
            if stalled := next((status.fault for status in statuses if status.fault), None):
                fault = stalled.exception("the job is interrupted, and goes on when it can: ")
                outage.bear(fault, max(patience * isinstance(fault, PartyUnavailable), _INTERRUPTION_SECONDS))
            else:
                outage.end()

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Adds the job's id to any error of ours that passes through."""
        try:
            yield
        except Error as error:
            gap = "\n" if "\n" in str(error) else " "  # it may end in a mark under some SQL
            error.job, error.args = self.id, (f"{error}{gap}(job {self.id})",)
            raise

    @contextmanager
    def cancelled_on_interrupt(self) -> Iterator[None]:
        """Cancels the job if the user interrupts the wait for it."""
        try:
            yield
        except KeyboardInterrupt:
            with suppress(Error):
                self.cancel()
            raise

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def _statuses(self, poll: float) -> tuple[list[JobStatus], PartyUnavailable | None]:
        """What the parties say, as far as they answer; and why one does not."""
        a, b, statuses = self._parties.a, self._parties.b, list[JobStatus]()
        try:
            statuses.append(first := self._ask(a, poll))
            # A false claim to be alone gains nothing: outcomes are checked against the class's protocol.
            if not first.alone and b is not a:
                statuses.append(self._ask(b, _POLL_SECONDS if first.state in ("done", "failed") else 0))
        except PartyUnavailable as error:
            return statuses, error
        return statuses, None

    def _ask(self, party: Remote, wait: float) -> JobStatus:
        try:
            return party.call(JobStatus, "GET", f"/jobs/{self.id}", patience=PROMPT_SECONDS, wait=wait)
        except NotFound:
            raise JobLost(
                f"party {party.role} does not know the job: it restarted before the job had spent or saved "
                "anything, or the job is over a week old"
            ) from None

    def _read(self, statuses: list[JobStatus], patience: float) -> Result:
        from covault.client.results.result import Decrypted, Result

        parties = self._parties if len(statuses) > 1 else self._parties.first()
        answer = parties.agreed(Answer, "outcome", [status.outcome for status in statuses])
        if answer.job != self.id or not statuses[0].stats:
            raise IntegrityError("the parties answered for another job")
        if len(statuses) == 1:
            from covault.mpc.paillier.analyst import decrypt

            content = self._fetch(parties.a, 0, patience)
            planes = decrypt(self.id, content, answer, self._signer)
            return Decrypted.decode(answer, [planes], statuses[0].stats)

        def share(index: int, bits: int, party: Remote) -> Share:
            return Share.from_bytes(self._fetch(party, index, patience), bits)

        # Each party asks its witnesses and time authorities before it releases a share.
        segments = (
            shares.combine(*parties.at_once(partial(share, index, bits)))
            for index, bits in enumerate(answer.segment_bits)
        )
        return Result.decode(answer, segments, statuses[0].stats)

    def _fetch(self, party: Remote, index: int, patience: float) -> bytes:
        envelope = patiently(partial(party.send, "GET", f"/jobs/{self.id}/result/{index}"), patience)
        return envelopes.unwrap(envelope, party.key, self._signer, "result", self.id, index)
