"""A class's terms as the library shows them."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import Field

from covault.policy.amendments import AmendedTerms
from covault.policy.terms import Terms
from covault.wording.document import Block, Caution, Displayed, Heading, Title
from covault.wording.text import expiry, named


class ReadableTerms(Displayed, AmendedTerms):
    """The same terms, with the same id, and without the analysts that the creator has `removed`."""

    removed: tuple[str, ...] = Field(default=(), exclude=True, repr=False)
    closed: datetime | None = Field(default=None, exclude=True, repr=False)

    def _blocks(self) -> Iterator[Block]:
        from covault.wording.terms import TOPICS, preamble

        yield Title(f"{named(self.name)}: terms")
        if self.closed:
            yield Caution(f"Its creator closed the class on {self.closed:%Y-%m-%d at %H:%M} UTC.")
        if self.expires < datetime.now(UTC):
            yield Caution(f"The class {dated_expiry(self)}.")
        yield from preamble(self)
        for heading, topic in TOPICS.items():
            if blocks := list(topic(self)):
                yield Heading(heading)
                yield from blocks


def dated_expiry(terms: Terms) -> str:
    """A phrase such as "expired on 2020-12-31 at 23:59 UTC", in the right tense."""
    phrase = expiry(terms.expires)
    return phrase.replace("expires", "expired") if terms.expires < datetime.now(UTC) else phrase
