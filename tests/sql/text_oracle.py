"""Compares an expression on texts with DuckDB, over many rows at once."""

from functools import cache

import duckdb
import pyarrow as pa

from covault_compiler.circuits.evaluate import evaluate, evaluate_public
from covault_compiler.circuits.values import Shape
from covault_compiler.sql.bind.binder import bind
from covault_compiler.sql.schema.create_table import parse_schema
from covault_compiler.sql.types import Kind
from tests.circuits.wires import Bench
from tests.sql.scalar_oracle import python_value, results


@cache
def database():
    return duckdb.connect(config={"threads": 1}).execute("SET TimeZone = 'UTC'")


def drawn(rng, pieces, size, count=300):
    """Texts of at most `size` bytes, some of which fill that size."""
    texts = ("".join(rng.choices(pieces, k=rng.randint(0, size))) for _ in range(count))
    return [None, *(text.encode()[:size].decode(errors="ignore") for text in texts)]


def mutated(rng, seeds, pieces, size, count):
    """The seeds, and texts that are a few changes away from them."""
    texts = list(seeds)
    for text in rng.choices(seeds, k=count):
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.choice([0, 0, 1, 1, 2, 99]) :]
        texts.append(text)
    return [text for text in dict.fromkeys(texts) if len(text.encode()) <= size]


def bound(sql, columns):
    schema = parse_schema(f"CREATE TABLE t ({columns})")
    return schema.tables[0].columns, bind(
        schema, f"SELECT {sql} FROM t", public_values={}, list_lengths={}, today=0
    )


def ours(sql, **columns):
    """Each column is a list of texts or of small integers."""
    sizes = {
        name: max((len(x.encode()) or 1 for x in values if isinstance(x, str)), default=0)
        for name, values in columns.items()
    }
    declared, query = bound(
        sql, ", ".join(f"{c} {f'VARCHAR({n})' if n else 'TINYINT'}" for c, n in sizes.items())
    )
    bench, values, raws = Bench(), {}, {}
    for ref, column in zip(query.root.child.outputs, declared, strict=True):
        raws[ref] = [
            int.from_bytes(x.encode().ljust(column.type.size, b"\0")) if isinstance(x, str) else x
            for x in columns[column.name]
        ]
        codes = [1 << column.width if raw is None else raw - column.low for raw in raws[ref]]
        values[ref] = Shape.of(column).unpack(bench.input(codes, Shape.of(column).width))
    expression = query.root.columns[0][1]
    value = evaluate(expression, values)
    found = [python_value(value.type, raw) for raw in results(bench, value)]
    for n in (1, len(found) // 2):
        clear = evaluate_public(expression, {ref: column[n] for ref, column in raws.items()})
        assert python_value(value.type, clear) == found[n], (sql, "in the clear")
    return value.type, found


def differences(sql, reference=None, **columns):
    """The rows on which the two differ, and how many different answers there are. DuckDB's errors are NULL."""
    type, found = ours(sql, **columns)
    reference = f"TRY({reference or sql})"
    if type.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.DOUBLE):
        inside = "isfinite(x)" + " AND year(x) BETWEEN 1 AND 9999" * (type.kind is not Kind.DOUBLE)
        reference = f"CASE WHEN {inside} THEN x END FROM (SELECT {reference} AS x FROM t)"
    else:
        reference += " FROM t"
    theirs = database().register("t", pa.table(columns)).execute(f"SELECT {reference}")
    assert str(type).replace(" ", "").startswith(str(theirs.description[0][1]).replace(" ", "")), sql
    rows = zip(*columns.values(), found, (row[0] for row in theirs.fetchall()), strict=True)
    return [row for row in rows if row[-2] != row[-1]], len(set(found))


def check(sql, reference=None, **columns):
    wrong, answers = differences(sql, reference, **columns)
    assert wrong[:5] == [], sql
    return answers
