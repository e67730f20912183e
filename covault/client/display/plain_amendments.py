"""An amendment as the library shows it: what it adds, and how far it is approved."""

from collections.abc import Iterator

from covault.messages.replies import AmendmentState
from covault.policy.amendments import AmendedTerms
from covault.wording.document import (
    Aside,
    Block,
    Displayed,
    Heading,
    Paragraph,
)
from covault.wording.text import counted, named


class ListedAmendment(Displayed):
    """An amendment: what it adds (`changes`), and how many batches have `approved` it or are `pending`."""

    def __init__(self, terms: AmendedTerms, number: int, state: AmendmentState) -> None:
        self._terms, self._state, self.number = terms, state, number
        self.changes = terms.amendments[number - 1]
        self.id, self.approved, self.pending = self.changes.id, state.approved, state.pending
        self.yours_pending = state.own_pending
        self.waiting_for = state.waiting  # sources' keys, which only the creator is told
        self.enacted = number in terms.enacted  # whether its budget or expiry is in force

    def __repr__(self) -> str:
        return f"<Amendment {self.id[:12]}: {self.approved} approved, {self.pending} pending>"

    def _blocks(self) -> Iterator[Block]:
        from covault.wording.amendments import additions
        from covault.wording.terms import key_list

        yield Heading(f"Amendment {self.number} of {named(self._terms.name)}")
        yield Aside(f"Its id is {self.id}. Its proposer wrote the indented text beside a bar.")
        yield from additions(self._terms, self.number)
        batches = counted(self.approved + self.pending, "batch", "batches")
        yield Paragraph(f"Approved for {self.approved:,} of the class's {batches}.")
        if self.yours_pending:
            yours = counted(self.yours_pending, "batch", "batches")
            yield Paragraph(f"It waits for you to approve it for {yours}. An approval cannot be taken back.")
        elif self._state.consents is False:
            yield Paragraph(
                "Your next batch consents to it only if you approve it, which cannot be taken back."
            )
        elif self._state.own:
            yield Paragraph("All of your batches consent to it.")
        if self.waiting_for:
            yield Paragraph("It waits for these sources:")
            yield key_list(self._terms, self.waiting_for)


class ListedAmendments(Displayed, list[ListedAmendment]):
    """A class's amendments, oldest first."""

    def _blocks(self) -> Iterator[Block]:
        if not self:
            yield Paragraph("No amendments.")
        for amendment in self:
            yield from amendment._blocks()
