"""Withdraws some rows of a batch, by values that no party sees."""

from collections.abc import Iterator
from dataclasses import dataclass

from covault.client.connection.parties import Parties
from covault.client.contributions.notes import Counts, NoteKeys
from covault.client.display.progress import ProgressBar
from covault.client.jobs.job import Job
from covault.crypto.keys import Identity
from covault.messages.replies import Acknowledgement
from covault.messages.requests import RowWithdrawalRequest
from covault.messages.roles import Role
from covault.wording.document import Aside, Block, Caution, Displayed, Paragraph
from covault.wording.text import counted
from covault_compiler.sql.schema.selectors import selector_table
from covault_compiler.sql.types import Table


@dataclass(frozen=True)
class WithdrawnRows(Displayed):
    """What a withdrawal with `where=` did. The parties know neither `rows` nor `rows_left`."""

    rows: int
    rows_left: int  # in the batches that were searched
    batches: int  # that were searched
    other_batches: int | None  # of this source's in the same tables, if that is known

    def _blocks(self) -> Iterator[Block]:
        searched = counted(self.batches, "batch", "batches")
        yield Paragraph(
            f"Withdrew {counted(self.rows, 'row')} from {searched}, which leaves {self.rows_left:,}."
        )
        if self.other_batches:
            yield Caution(
                f"Not searched: {counted(self.other_batches, 'other batch', 'other batches')} of yours."
            )
        yield Aside("The parties have not learnt which rows, or how many.")


def trim(
    parties: Parties,
    class_id: str,
    class_keys: dict[Role, bytes],
    note_keys: NoteKeys,
    key: Identity,
    table: Table,
    values: list[int | None],
) -> Counts:
    """Has the parties rewrite the batch that `key` names, without the rows that `selector_values` match."""
    from covault.client.data import pack_parameters

    columns, nonces = tuple(column.name for column in table.columns), list[str]()

    def request(epochs: tuple[str, str], nonce: str) -> RowWithdrawalRequest:
        nonces.append(nonce)
        return RowWithdrawalRequest(
            kind="row_withdrawal", class_id=class_id, epochs=epochs, nonce=nonce, columns=columns
        )

    job, layout = Job(parties, parties.submit(key, request), key), selector_table(table, columns)
    row = pack_parameters(layout, [*values, note_keys.pad(key.public_key, nonces[-1])])
    with job.cancelled_on_interrupt(), ProgressBar("Taking the rows out") as progress:
        parties.send_shares(job.id, key, class_keys, [(row, layout.width)])
        return note_keys.counts(key.public_key, job.outcome(Acknowledgement, progress)[0].trim)
