"""Sends a batch of rows to the parties, and takes one back."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from covault.client.classes import amending
from covault.client.connection.parties import Parties
from covault.client.contributions.batches import Batches, BatchList
from covault.client.contributions.consent import BatchConsent
from covault.client.contributions.notes import BatchNote, NoteKeys
from covault.client.contributions.receipt import Receipt, batch_key
from covault.client.contributions.withdrawn_rows import WithdrawnRows, trim
from covault.client.display.progress import ProgressBar
from covault.client.jobs.job import Job
from covault.crypto.envelopes import approve
from covault.crypto.keys import Identity
from covault.messages.replies import Acknowledgement, Lineage
from covault.messages.requests import ContributionRequest, Partition, Signed, WithdrawalRequest
from covault.messages.roles import Role
from covault.policy.amendments import AmendedTerms
from covault.policy.protocols import TallyEncoder, protocol_of
from covault_compiler.errors import ConsentError, DataError, Error, IntegrityError
from covault_compiler.sql.types import Table

if TYPE_CHECKING:
    from covault.client.data import Prepared
    from covault.encoding.limbs import Bytes

# A total takes every note of the source's or, where sources have no names, of everyone's.
_MOST_NOTES = 400


class Source:
    """One identity's contributions to one class: it sends, replaces and withdraws batches."""

    def __init__(
        self, parties: Parties, identity: Identity, terms: AmendedTerms, keys: dict[Role, bytes]
    ) -> None:
        self._parties, self._identity, self._terms, self._keys = parties, identity, terms, keys
        self._notes, self._list = NoteKeys(identity, terms.id), BatchList(parties, identity, terms)
        self._crowded: set[str] = set()  # tables with too many batches to ask after each contribution

    def consent(self, table: Table, replaces: Receipt | None) -> BatchConsent:
        """A new batch consents to no more than the earlier ones, or a nightly script would approve things unread."""
        terms, earlier = self._terms, list[Identity]()
        if terms.amendments and terms.creator != self._identity.public_key:  # who wrote them
            earlier += [self._key_of(replaces)] if replaces else []
            if self._is_named(table):
                earlier.append(self._identity)
            else:
                # The newest has what the others had. One that a party offers alone may be long gone.
                own = self._nameless()
                sure = sorted(
                    (r for r in own if r.batch not in own.disputed), key=lambda r: str(r.contributed)
                )
                earlier += map(self._key_of, [*sure[-1:], *(r for r in own if r.batch in own.disputed)])
        return BatchConsent.of(terms, table, amending.declined(self._parties, terms, earlier))

    def approvers(self, receipts: Sequence[Receipt]) -> list[Identity]:
        """The keys that approve for this source's batches. Only its own key speaks for a nameless batch."""
        named = any(map(self._is_named, self._terms.tables.tables))
        given = (
            r for r in receipts if not (self._terms.creator and self._is_named(self._terms.table(r.table)))
        )
        nameless = {receipt.batch: self._key_of(receipt) for receipt in (*self._nameless(), *given)}
        return [self._identity] * named + list(nameless.values())

    def contribute(
        self,
        consent: BatchConsent,
        prepared: Prepared,
        label: str,
        replaces: Receipt | None,
        skip_repeat: bool,
        progress: ProgressBar,
    ) -> Receipt:
        """Shares and sends prepared rows as one batch, and waits until the parties have checked it."""
        from covault.client.data.contents import contents

        table = consent.table
        self._parties.require_trusted(self._terms)
        for amendment in self._terms.amendments:
            if amendment.id not in consent.declined:
                self._parties.require_endorsed(amendment.id)
        # A false key, or a missing library, is told before anything is sent.
        encoder = protocol_of(self._terms).tally_encoder(self._terms)
        old = self._key_of(replaces) if replaces else None
        if replaces and replaces.table != table.name:
            raise DataError(
                f"replaces= has the receipt of a batch in table {replaces.table}, not {table.name}"
            )
        salt_for = partial(
            self._salt, table, label, contents(prepared, self._identity.secret("rows", self._terms.id))
        )
        # The same rows make the same batch, so repeating a call that was cut short doubles nothing.
        replaced = replaces.batch if replaces else None
        salt = salt_for(replaced)
        suspects = list(self._earlier_salts(table, salt_for, replaced, self._is_named(table)))
        if (
            not self._terms.creator
        ):  # its batches may have been named after their rows in order, with no source
            in_order = partial(self._salt, table, label, prepared.digest)
            suspects.append(in_order(replaced))
            suspects += self._earlier_salts(table, in_order, replaced, named=False) if old else ()
        if len(prepared.segment_rows) > 1 and not old:  # too large to send on the chance
            suspects.append(salt)
        note = BatchNote(salt, prepared.rows, datetime.now(UTC).replace(microsecond=0), label)
        for suspect in suspects:
            if proofs := self._enquire(batch_key(self._identity, suspect).public_key):
                salt, repeated = suspect, True
                break
        else:
            proofs, repeated = self._send(consent, prepared, encoder, note, old, progress)
        batch = batch_key(self._identity, salt).public_key
        if repeated and not skip_repeat:
            raise DataError(
                f"These rows are in {table.name} already, as your batch {batch[:12]}, so nothing was changed. If they "
                "are new rows that happen to be equal, give each such contribution its own label=. If this is a "
                'retry, if_repeated="skip" returns the earlier receipt.'
            )
        if repeated and replaces:  # without asking whether it is in, since one party could deny that
            self.withdraw(replaces)
        if consent.declined:
            warnings.warn(
                f"This batch does not consent to amendment {consent.declined[0][:12]}, which you have not approved. "
                "Read it with amendments(), and approve it if you agree.",
                stacklevel=3,
            )
        own = self._few_batches(table.name)
        listed = next((receipt for receipt in own or () if receipt.batch == batch), None)
        return Receipt(
            format=1,
            class_id=self._terms.id,
            table=table.name,
            batch=batch,
            rows=listed.rows if listed else prepared.rows,  # a repeat may have lost rows since
            nulls=prepared.nulls,
            surplus_rows=prepared.surplus_rows,
            repeated=repeated,
            total_rows=own.total_rows if own and listed else None,
            contributed=listed.contributed if listed else None if repeated else note.contributed,
            label=label,
            salt=salt,
            acknowledgements=tuple(proofs),
        )

    def batches(self, table: str | None) -> Batches:
        """In one table, or in all."""
        tables = self._terms.tables.tables if table is None else [self._terms.table(table)]
        return self._listed(tables)

    def withdraw_rows(self, receipts: Sequence[Receipt], where: Mapping[str, Any]) -> WithdrawnRows:
        """Takes the rows that have these values out of each batch in turn."""
        from covault.client.data.selector import selector_values

        unique = {receipt.batch: receipt for receipt in receipts}
        batches = [(self._key_of(receipt), self._terms.table(receipt.table)) for receipt in unique.values()]
        values = {table: selector_values(table, where) for _, table in batches}
        self._parties.require_third(self._terms)
        counts = [
            trim(self._parties, self._terms.id, self._keys, self._notes, key, table, values[table])
            for key, table in batches
        ]
        # Asked whatever the counts, since the parties see what a client does next.
        lists = [self._few_batches(table.name) for table in values]
        left = sum(count.after for count in counts)
        if not (gone := sum(count.before for count in counts) - left):
            raise DataError(
                "No row matches where=, so nothing was withdrawn. The rows may be in another batch, or gone already."
            )
        others = sum(receipt.batch not in unique for own in lists for receipt in own or ())
        return WithdrawnRows(gone, left, len(batches), None if None in lists else others)

    def withdraw(self, receipt: Receipt) -> None:
        """Takes a batch out of the class. It is enough that one party gets the request."""
        key = self._key_of(receipt)

        def request(epochs: tuple[str, str], nonce: str) -> WithdrawalRequest:
            return WithdrawalRequest(kind="withdrawal", class_id=self._terms.id, epochs=epochs, nonce=nonce)

        self._await(Job(self._parties, self._parties.submit(key, request, either=True), key))

    def holds(self, receipt: Receipt) -> bool:
        """Whether the class still has this batch."""
        return self._enquire(receipt.batch) is not None

    def _send(
        self,
        consent: BatchConsent,
        prepared: Prepared,
        encoder: TallyEncoder | None,
        note: BatchNote,
        old: Identity | None,
        progress: ProgressBar,
    ) -> tuple[list[Signed], bool]:
        table, key = consent.table, batch_key(self._identity, note.salt)
        class_id, batch, named = self._terms.id, key.public_key, self._is_named(table)
        # One tally stands for all of a partition's rows.
        partitions = tuple(
            Partition(values=at, rows=1 if encoder else rows) for at, rows in prepared.partitions
        )

        def request(epochs: tuple[str, str], nonce: str) -> ContributionRequest:
            return ContributionRequest(
                kind="contribution",
                class_id=class_id,
                epochs=epochs,
                nonce=nonce,
                table=table.name,
                partitions=partitions,
                replaces=approve(old, "replace", class_id, batch, nonce) if old else None,
                source=approve(self._identity, "contribute", class_id, table.name, batch) if named else None,
                note=self._notes.seal(table.name, batch, note),
                amendment=self._terms.latest,
                declined=consent.declined,
            )

        job = Job(self._parties, self._parties.submit(key, request), key)
        with job.cancelled_on_interrupt():
            if encoder:
                self._send_tallies(job, key, *encoder(table, len(partitions), prepared.records()), progress)
                return self._await(job)
            progress.phase("Uploading shares")
            self._parties.send_shares(job.id, key, self._keys, _segments(table, prepared, progress))
            progress.phase("Ingress: the parties check the rows")
            return self._await(job, progress, brief=len(prepared.segment_rows) == 1)

    def _nameless(self) -> Batches:
        """This identity's batches in the tables that are open to anyone."""
        return self._listed(table for table in self._terms.tables.tables if not self._is_named(table))

    def _listed(self, tables: Iterable[Table]) -> Batches:
        found = self._list.of(table.name for table in tables)
        if found is None:
            raise IntegrityError("a party refuses to list the batches")
        return found

    def _send_tallies(
        self, job: Job, key: Identity, count: int, segments: Iterator[bytes], progress: ProgressBar
    ) -> None:
        (party,) = self._parties
        progress.phase("Encrypting")
        for index, content in enumerate(segments):
            party.upload(job.id, index, content, key, self._keys[party.role])
            progress.update((index + 1) / count)

    def _await(
        self, job: Job, progress: ProgressBar | None = None, brief: bool = False
    ) -> tuple[list[Signed], bool]:
        acknowledgement, outcomes = job.outcome(Acknowledgement, progress, brief)
        return outcomes, acknowledgement.repeated

    def _salt(self, table: Table, label: str, rows: bytes, replaced: str | None) -> str:
        """A replacement also depends on what it replaces, or its id would show when a value comes back."""
        return self._identity.secret("salt", self._terms.id, table.name, label, replaced or "", rows).hex()

    def _earlier_salts(
        self, table: Table, salt_for: Callable[[str | None], str], old: str | None, named: bool
    ) -> Iterator[str]:
        """Of the batches that hold these rows under an id that the parties cannot know for a repeat.

        Both must list one, or a party could offer a batch that has gone, and watch whether it is recognised.
        """
        caller = (self._identity, self._terms.id) if named else None
        path = f"/classes/{self._terms.id}/batches"
        lists = (
            set(party.call(list[Lineage], "GET", path, caller=caller, table=table.name, originals=bool(old)))
            for party in self._parties
        )
        batch_for = cache(lambda replaced: batch_key(self._identity, salt_for(replaced)).public_key)
        for entry in set.intersection(*lists):
            if entry.batch == batch_for(entry.replaces) and entry.batch != old:
                yield salt_for(entry.replaces)

    def _few_batches(self, table: str) -> Batches | None:
        """Unless they are many, or a party fails: what has been done must be reported all the same."""
        if table not in self._crowded:
            with suppress(Error):
                if (found := self._list.of([table], _MOST_NOTES)) is not None:
                    return found
                self._crowded.add(table)
        return None

    def _is_named(self, table: Table) -> bool:
        return self._terms.contributors_to(table.name) != "anyone"

    def _enquire(self, batch: str) -> list[Signed] | None:
        """Both parties' word that the batch is in, if they give it."""
        nonce, class_id = os.urandom(32).hex(), self._terms.id
        replies = [
            party.call(Signed, "GET", f"/classes/{class_id}/batches/{batch}", nonce=nonce)
            for party in self._parties
        ]
        stored = Acknowledgement(job=nonce, class_id=class_id, batch=batch, state="stored", repeated=True)
        if any(reply.payload != stored.canonical() for reply in replies):
            return None
        self._parties.agreed(Acknowledgement, "enquiry", replies)
        return replies

    def _key_of(self, receipt: Receipt) -> Identity:
        key = batch_key(self._identity, receipt.salt)
        if receipt.class_id != self._terms.id:
            raise ConsentError("the receipt is for another class")
        if key.public_key != receipt.batch:
            raise ConsentError("only the identity that contributed a batch can replace or withdraw it")
        return key


def _segments(table: Table, prepared: Prepared, progress: ProgressBar) -> Iterator[tuple[Bytes, int]]:
    """Each segment, and its size in bits."""
    for index, (packed, rows) in enumerate(zip(prepared.segments(), prepared.segment_rows, strict=True)):
        progress.update(index / len(prepared.segment_rows))
        yield packed, rows * table.width
