"""The queries that `covault bench links` times, with their tables."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from covault.bench import statistics, tpch, tpch_data
from covault.bench.measurement import scaled

_FACTS = "CREATE TABLE t (k UINTEGER NOT NULL, v UINTEGER NOT NULL);"
_KEYED = "CREATE TABLE u (id UINTEGER PRIMARY KEY, w UINTEGER NOT NULL)"
_VISITS = """CREATE TABLE visits (
    week INT NOT NULL,
    patient UINTEGER NOT NULL,
    region ENUM('north', 'south', 'east', 'west') NOT NULL,
    age INT CHECK (age BETWEEN 0 AND 120),
    cost DECIMAL(9, 2)) PARTITIONED BY (week)"""
_BY_REGION = (
    "SELECT region, COUNT(*) AS n, AVG(cost) AS mean_cost FROM visits WHERE age >= $min_age GROUP BY region"
)


class Workload(NamedTuple):
    """A query, and the tables that it reads."""

    schema: str
    tables: Mapping[str, pa.Table]
    sql: str
    params: Mapping[str, Any] | None = None
    ordered: bool = True
    in_duckdb: bool = True  # or else a rehearsal gives the answer


def _on_integers(sql: str, scale: float, ordered: bool = True) -> Workload:
    rows, generator = scaled(100_000, scale), np.random.default_rng(0)
    ids = generator.choice(1 << 32, rows, replace=False).astype(np.uint32)
    v, w = generator.integers(0, 1 << 32, (2, rows), np.uint32)
    tables = {"t": pa.table({"k": generator.choice(ids, rows), "v": v}), "u": pa.table({"id": ids, "w": w})}
    return Workload(_FACTS + _KEYED, tpch.read_by(tables, sql), sql, ordered=ordered)


def _readme(scale: float) -> Workload:
    """A dozen rows at any scale, like the README's file."""
    n = np.arange(12)
    regions = ["north", "south", "east", "west"] * 3
    visits = {"week": 1 + n // 6, "patient": n, "region": regions, "age": 30 + 5 * n, "cost": 80.5 + n}
    return Workload(_VISITS, {"visits": pa.table(visits)}, _BY_REGION, {"min_age": 65}, ordered=False)


def _tpch(number: int, scale: float) -> Workload:
    sql, factor = tpch.query_text(number), scale / 100
    return Workload(tpch_data.schema(factor), tpch.read_by(tpch_data.generate(factor), sql), sql)


def _statistic(name: str, scale: float) -> Workload:
    tables = {"t": statistics.cohort(scale)}
    return Workload(statistics.SCHEMA, tables, f"FROM {name}({statistics.CALLS[name]})", in_duckdb=False)


PLAIN: dict[str, Callable[[float], Workload]] = {
    "count": partial(_on_integers, "SELECT COUNT(*) FROM t WHERE v < 1234567891"),
    "sort": partial(_on_integers, "SELECT v FROM t ORDER BY v"),
    "group": partial(_on_integers, "SELECT k, SUM(v) FROM t GROUP BY k", ordered=False),
    "join": partial(_on_integers, "SELECT SUM(w) FROM t JOIN u ON k = id"),
    "readme": _readme,
}
"""From a scale to a workload, by name."""

STATISTICS: dict[str, Callable[[float], Workload]] = {n: partial(_statistic, n) for n in statistics.CALLS}
"""The same for the statistical functions."""

TPCH: dict[str, Callable[[float], Workload]] = {f"q{n}": partial(_tpch, n) for n in range(1, 23)}
"""The same for those that need the folder of TPC-H's queries."""
