"""Query classes at a glance."""

from collections.abc import Iterable, Iterator

from covault.client.display.plain_terms import dated_expiry
from covault.messages.replies import ClassStatus
from covault.messages.roles import Role
from covault.policy.privacy import Budget
from covault.policy.terms import Terms
from covault.wording.document import (
    Aside,
    Block,
    Caution,
    Code,
    Displayed,
    Grid,
    Heading,
    Paragraph,
    Quoted,
    Title,
)
from covault.wording.text import counted, named
from covault_compiler.sql.types import Column, Table


class Balance(Displayed, Budget):
    """A privacy budget that displays as a table of what is left and spent."""

    def _blocks(self) -> Iterator[Block]:
        yield Paragraph(f"Privacy budget after {counted(self.queries, 'query', 'queries')}:")
        figures = {
            "ε": (self.epsilon, self.spent_epsilon, self.total_epsilon),
            "δ": (self.delta, self.spent_delta, self.total_delta),
        }
        rows = [(name, *(f"{x:g}" for x in row)) for name, row in figures.items() if row[-1]]
        yield Grid(("", "left", "spent", "total"), rows, (1, 2, 3))


class Statuses(Displayed, dict[Role, ClassStatus]):
    """What each party says of a class, as a table with a row for each."""

    def _blocks(self) -> Iterator[Block]:
        budgeted = any(status.budget for status in self.values())
        header = (
            "party",
            "state",
            "snapshot",
            "batches",
            "rejected",
            "withdrawn",
            "evicted",
            *["ε left"] * budgeted,
        )
        rows = []
        for role, status in self.items():
            census, left = status.census, f"{status.budget.epsilon:g}" if status.budget else None
            state = "frozen" if status.frozen_by else "committing" if status.unfinished_test else "open"
            counts = (f"{n:,}" for n in (census.batches, census.rejected, census.withdrawn, census.evicted))
            rows.append((str(role), state, census.snapshot[:12], *counts, *[left] * budgeted))
        yield Grid(header, rows, range(3, len(header)))
        for test in dict.fromkeys(status.frozen_by for status in self.values() if status.frozen_by):
            yield Caution(f"The class is frozen, because equality test {test} failed.")


def overview(terms: Terms) -> Iterator[Block]:
    """What an analyst needs in order to write a query."""
    from covault.wording.terms import exposure

    yield Title(named(terms.name))
    yield Aside(
        f"Query class {terms.id[:12]}, which {dated_expiry(terms)}. See .terms before you contribute."
    )
    if terms.purpose:
        yield Quoted(Paragraph(terms.purpose))
    if terms.adhoc:
        yield exposure(terms)
    if terms.privacy:
        yield Paragraph("Answers are noisy. Give each query an epsilon=, and see .budget for what is left.")
    if rule := terms.group_size:
        yield Paragraph(f"Groups of fewer than {rule.size:,} {rule.counted} are left out.")
    for table in terms.tables.stored:
        yield Heading(f"{'View' if table.materialized else 'Table'} {named(table.name)}")
        yield Grid(("column", "type", "limits"), [_describe(table, column) for column in table.columns])
    for name, sql in terms.queries.items():
        yield Heading(f"Query {named(name)}")
        yield Quoted(Code(sql))


def listing(classes: Iterable[Terms]) -> Block:
    """A table with one row for each class."""
    rows = [
        (
            terms.name,
            ", ".join(table.name for table in terms.tables.tables),
            "any" if terms.adhoc else f"{len(terms.queries)} listed",
            f"{terms.expires:%Y-%m-%d}",
            terms.id,
        )
        for terms in classes
    ]
    return Grid(("class", "tables", "queries", "expires", "id"), rows) if rows else Paragraph("No classes.")


def _describe(table: Table, column: Column) -> tuple[str, str, str]:
    limits = ["public"] * (column.name in table.partition_by) + ["not NULL"] * (not column.nullable)
    limits += ["the source's name"] * (column.name == table.site_column)
    if (column.low, column.high) != column.type.limits:
        from covault.encoding.rows import from_raw

        low, high = from_raw(column.type, [column.low, column.high]).to_pylist()
        limits.append(f"{low} to {high}")
    return column.name, str(column.type), ", ".join(limits)
