"""Made-up rows that fit a schema, so that an analyst can rehearse before any data exists."""

from collections.abc import Iterator, Mapping
from math import prod
from random import Random

import pyarrow as pa

from covault.client.display.grids import value_grid
from covault.encoding.limbs import from_raw
from covault.policy.terms import Terms
from covault.wording.document import Aside, Block, Displayed, Heading
from covault.wording.text import counted
from covault_compiler.errors import DataError
from covault_compiler.sql.types import MICROSECONDS_PER_DAY, STAMPS, Column, Kind, Table

MAX_ROWS = 1_000_000
_NULL_SHARE, _SHOWN = 0.05, 5
_PARTITION_VALUES, _PARTITIONS = 4, 256  # of one column, and about the most for a table
_TEXTS, _LARGEST = 20, 1000  # distinct texts in a column, and numbers, where the schema does not say
_DAYS = 18_262, 20_088  # 2020 to 2024
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

_Raws = list[int | None]


class DummyData(Displayed, dict[str, pa.Table]):
    """An Arrow table for each of a class's tables."""

    def _blocks(self) -> Iterator[Block]:
        for name, table in self.items():
            yield Heading(f"{name}: {counted(len(table), 'made-up row')}")
            yield value_grid(table.schema, (tuple(row.values()) for row in table[:_SHOWN].to_pylist()))
        yield Aside("Columns are drawn independently, so any pattern in them is chance.")


def dummy_data(terms: Terms, rows: int | Mapping[str, int], seed: int) -> DummyData:
    """The same arguments give the same rows."""
    tables = terms.tables.tables
    wanted = rows if isinstance(rows, Mapping) else {table.name: rows for table in tables}
    counts = {terms.table(name).name: count for name, count in wanted.items()}
    if not all(type(count) is int and 0 <= count <= MAX_ROWS for count in counts.values()):
        raise DataError(f"rows is a number from 0 to {MAX_ROWS:,}, or a dict of those by table.")
    maker = _Maker(terms, Random(seed), max(counts.values(), default=0))
    # A table whose key others refer to comes before them.
    order = sorted(tables, key=lambda t: (len(t.primary_key) or len(t.columns) + 1, counts.get(t.name, 0)))
    made = {table.name: maker.table(table, counts.get(table.name, 0)) for table in order}
    return DummyData({table.name: made[table.name] for table in tables})


class _Maker:
    """A column takes its values from the first table, public or made up, that has a column for the same thing."""

    def __init__(self, terms: Terms, random: Random, most_rows: int) -> None:
        self._random, self._most_rows, self._tables = random, most_rows, terms.tables.tables
        self._units = terms.privacy.policy if terms.privacy else terms.group_size and terms.group_size.units
        self._known: dict[str, tuple[Column, _Raws]] = {}
        for public in terms.tables.public:
            for place, column in enumerate(public.columns):
                self._known.setdefault(column.name.lower(), (column, [row[place] for row in public.rows]))

    def table(self, table: Table, rows: int) -> pa.Table:
        pools = {column.name: self._pool(table, column, rows) for column in table.columns}
        made = self._keys(table, pools, rows)
        for column in table.columns:
            if column.name not in made:
                drawn = self._random.choices(pools[column.name], k=rows)
                nulls = _NULL_SHARE * column.nullable
                made[column.name] = [None if self._random.random() < nulls else raw for raw in drawn]
            for name in self._names(table, column) if rows else ():
                self._known.setdefault(name, (column, made[column.name]))
        return pa.table({column.name: from_raw(column.type, made[column.name]) for column in table.columns})

    def _keys(self, table: Table, pools: dict[str, _Raws], rows: int) -> dict[str, _Raws]:
        """Distinct values of the primary key. Its columns get more values only if they have too few."""
        key = [column for column in table.columns if column.name in table.primary_key]
        for column in sorted(key, key=lambda c: (c.name in table.partition_by, bool(self._shared(table, c)))):
            others = prod(len(pools[other.name]) for other in key if other != column)
            if others * len(pools[column.name]) < rows:
                pools[column.name] = list(
                    dict.fromkeys([*pools[column.name], *_series(column, -(-rows // others))])
                )
        total = prod(len(pools[column.name]) for column in key)
        if key and total < rows:
            raise DataError(
                f"The primary key of {table.name} has only {total:,} values here. Ask for fewer rows, as in "
                f"rows={{{table.name!r}: {total}}}."
            )
        picks = sorted(self._random.sample(range(min(total, 1 << 62)), rows)) if key else []
        made: dict[str, _Raws] = {}
        for column in sorted(key, key=lambda column: len(pools[column.name])):
            pool = pools[column.name]
            made[column.name], picks = [pool[n % len(pool)] for n in picks], [n // len(pool) for n in picks]
        return made

    def _pool(self, table: Table, column: Column, rows: int) -> _Raws:
        """The distinct values to draw from."""
        pool, rows = self._shared(table, column), max(rows, 1)
        if not pool and table.primary_key == (column.name,):
            return _series(column, rows)
        if not pool and self._names(table, column)[0].startswith("\0"):
            pool = _series(column, max(rows // 2, 1))
        elif not pool:
            count = _TEXTS if column.type.kind is Kind.VARCHAR else self._most_rows + len(column.type.labels)
            pool = self._spread(column, count)
        if column.name in table.partition_by and table.primary_key != (column.name,):
            few = min(
                max(_PARTITION_VALUES, len(column.type.labels)),
                int(_PARTITIONS ** (1 / len(table.partition_by))),
            )
            return pool[:few]
        return pool

    def _spread(self, column: Column, count: int) -> _Raws:
        if column.type.kind in (Kind.VARCHAR, Kind.BINARY, Kind.UUID):
            return _series(column, max(count, 1))
        low, high = _usual(column)
        if high - low <= max(count, _LARGEST):
            return list(range(low, high + 1))
        step = 10**6 if column.type.kind in (*STAMPS, Kind.TIME) else 1
        drawn = (self._random.randrange(low, high + 1, step) for _ in range(max(count, 1)))
        return list(dict.fromkeys(drawn))

    def _shared(self, table: Table, column: Column) -> _Raws:
        for origin, raws in filter(None, map(self._known.get, self._names(table, column))):
            present = (_recoded(raw, origin, column) for raw in dict.fromkeys(raws) if raw is not None)
            if fitting := [raw for raw in present if raw is not None and column.low <= raw <= column.high]:
                return [*fitting]
        return []

    def _names(self, table: Table, column: Column) -> list[str]:
        """What the column may stand for: a privacy unit, a column of its name, or the `id` of a table."""
        name, places = column.name.lower(), self._units.unit_places(table) if self._units else []
        names = [f"\0unit {n}" for n, place in enumerate(places) if table.columns[place] == column]
        if name == "id":  # each table's is its own
            return [*names, f"{table.name.lower()}.id"]
        stem = name.removesuffix("id").rstrip("_")
        return [*names, *(f"{stem}{plural}.id" for plural in ("", "s", "es")), name]


def _usual(column: Column) -> tuple[int, int]:
    """The range that a CHECK gives, with a plausible end where it gives none."""
    kind, (least, most) = column.type.kind, column.type.limits
    if kind in (Kind.DATE, *STAMPS):
        unit = MICROSECONDS_PER_DAY if kind in STAMPS else 1
        low, high = _DAYS[0] * unit, _DAYS[1] * unit
    elif kind is Kind.TIME:
        return column.low, column.high
    else:
        low, high = 0, _LARGEST * 10**column.type.scale
    span = high - low
    if column.low > least:
        low, high = column.low, max(high, column.low + span)
    if column.high < most:
        low, high = low if column.low > least else min(low, column.high - span), column.high
        low = 0 if low < 0 < high and column.low == least and kind in (Kind.INTEGER, Kind.DECIMAL) else low
    return (
        (least, most) if kind in (Kind.ENUM, Kind.BOOLEAN) else (max(low, column.low), min(high, column.high))
    )


def _series(column: Column, count: int) -> _Raws:
    """Distinct values, as many as are asked for if the column has so many."""
    type = column.type
    if type.kind is Kind.VARCHAR:
        return [_text(column, n) for n in range(min(count, len(_DIGITS) ** type.size))]
    step = 10**6 if type.kind in (*STAMPS, Kind.TIME) and column.high - column.low >= count * 10**6 else 1
    first = _usual(column)[0] or int(type.kind is Kind.INTEGER)
    first = max(min(first, column.high - (count - 1) * step), column.low)
    return list(range(first, column.high + 1, step)[:count])


def _text(column: Column, number: int) -> int:
    size, text = column.type.size, ""
    if size > len(str(MAX_ROWS)):
        text = (
            column.name.encode("ascii", "ignore").decode()[: size - len(str(MAX_ROWS)) - 1] + f"_{number + 1}"
        )
    else:
        while not text or number:
            number, digit = divmod(number, len(_DIGITS))
            text = _DIGITS[digit] + text
    return int.from_bytes(text.encode().ljust(size, b"\0"))


def _recoded(raw: int, origin: Column, column: Column) -> int | None:
    """The same value in another column's type, if that has it."""
    old, new = origin.type, column.type
    if old == new or (
        old.kind in (Kind.INTEGER, Kind.DECIMAL) and (old.kind, old.scale) == (new.kind, new.scale)
    ):
        return raw
    if not {old.kind, new.kind} <= {Kind.VARCHAR, Kind.ENUM}:
        return None
    text = old.labels[raw].encode() if old.labels else raw.to_bytes(old.size).rstrip(b"\0")
    if new.labels:
        return new.labels.index(text.decode()) if text.decode() in new.labels else None
    return int.from_bytes(text.ljust(new.size, b"\0")) if len(text) <= new.size else None
