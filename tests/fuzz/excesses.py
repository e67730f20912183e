"""Enormous inputs. Run as a program, it prints how each ended under caps on memory and CPU time."""

import io
import itertools
import json
import resource
import zipfile
from datetime import UTC, datetime
from functools import reduce

import xlsxwriter

from covault import Error
from covault.client.data import Options, read
from covault.client.queries.statements import bind_parameters
from covault.party.planning.statements import plan_statement
from covault.policy.terms import Terms
from covault_compiler.planner.core.plan import Piece
from covault_compiler.program import kernel
from covault_compiler.program.task import Rows, Segment
from covault_compiler.sql.schema.create_table import parse_schema

TERMS = Terms(
    version=1,
    name="excess",
    schema="CREATE TABLE t (a BIGINT, b BIGINT, s VARCHAR(1000))",
    adhoc=True,
    analysts=["0" * 64],
    expires=datetime(2999, 1, 1, tzinfo=UTC),
    protocol="dualex",
)


def plan(sql, params=None, rows=1000):
    pieces = [Piece(Rows(Segment(f"t{n}", 1000), 0, 1000), ()) for n in range(rows // 1000)]
    plan_statement(TERMS, bind_parameters(TERMS, sql, params, True).statement, {"t": pieces})


def plan_within(limit, sql, wires=50_000):
    """At a small share of the limit on wires, since the real one takes seconds to reach."""
    real = getattr(kernel, limit)
    setattr(kernel, limit, wires)
    try:
        plan(sql)
    finally:
        setattr(kernel, limit, real)


def each(pattern, count, separator=", "):
    return separator.join(map(pattern.format, range(count)))


def upload(file, **options):
    list(read(file, TERMS.table("t"), Options(**options)))


class Endless(io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = b"a" * len(buffer)
        return len(buffer)


def workbook(stray=False, bomb=False):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b", "s"])
        sheet.write("XFD1048576" if stray else "A2", 1)
    if bomb:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("xl/more.xml", "")
            archive.getinfo("xl/more.xml").file_size = 1 << 31
    return file


DOUBLING = ", ".join(f"v{n + 1} AS (SELECT a FROM v{n} UNION ALL SELECT a FROM v{n})" for n in range(14))
COUNTING = "SELECT 1 UNION ALL SELECT /*+ MAX_DEPTH(999999999) */ n + 1 FROM r"
LISTED = "SELECT COUNT(*) FROM t WHERE a IN $x"

# Each with words that its refusal must have.
EXCESSES = {
    "long SQL": ("200,000", lambda: plan("SELECT " + "a + " * 5_000_000 + "a FROM t")),
    "brackets": ("deep", lambda: plan(f"SELECT {'(' * 5000}a{')' * 5000} FROM t")),
    "operators": ("deep", lambda: plan(f"SELECT {'NOT ' * 5000}a FROM t")),
    "huge number": ("", lambda: plan("SELECT a + 1e999999999 FROM t")),
    "doubling": ("", lambda: plan(f"WITH v0 AS (SELECT a FROM t), {DOUBLING} SELECT SUM(a) FROM v14")),
    "wide rows": ("524,288", lambda: plan(f"SELECT {each('s AS s{}', 900)} FROM t")),
    "all pairs": ("tasks", lambda: plan("SELECT x.a, y.a FROM t x, t y, t z", rows=1_000_000)),
    "wide pairs": (
        "Split it",
        lambda: plan("SELECT x.s, y.s FROM t x, t y", rows=100_000),
    ),
    "many layers": ("Split it", lambda: plan_within("MAX_TRACED", "SELECT a, b FROM t ORDER BY a", 5000)),
    "one kernel": (
        "for one row",
        lambda: plan_within("MAX_WIRES", f"SELECT {each('a * (b + {})', 9)} FROM t"),
    ),
    "many kernels": (
        "Split it",
        lambda: plan_within("MAX_TRACED", each("SELECT SUM(b * (a - {})) FROM t", 9, " UNION ALL ")),
    ),
    "nested repeats": ("states", lambda: plan("SELECT s ~ '(((?:){1000}){1000}){1000}' FROM t")),
    "long padding": ("2,048", lambda: plan("SELECT LPAD('a', 2000000000, 'x')")),
    "growing text": ("2,048", lambda: plan("SELECT " + "REPLACE(" * 12 + "'a'" + ", 'a', 'aaaaaaaa')" * 12)),
    "deep recursion": ("20", lambda: plan(f"WITH RECURSIVE r (n) AS ({COUNTING}) FROM r")),
    "wide pivot": ("1,000", lambda: plan(f"PIVOT t ON a IN ({each('{}', 999)}), b IN ({each('{}', 999)})")),
    "long frame": ("4,294,967,296", lambda: plan(f"SELECT SUM(a) OVER (ROWS {10**30} PRECEDING) FROM t")),
    "many columns": ("256", lambda: parse_schema(f"CREATE TABLE t ({each('c{} INT', 5000)})")),
    "huge text type": ("1,024", lambda: parse_schema("CREATE TABLE t (s VARCHAR(99999999999))")),
    "nested type": ("deep", lambda: parse_schema(f"CREATE TABLE t (s {'STRUCT(a ' * 999}INT{')' * 999})")),
    "endless list": ("10,000", lambda: plan(LISTED, {"x": itertools.count()})),
    "long secret list": ("2,000", lambda: plan(LISTED, {"x": range(9000)})),
    "nested list": ("$x", lambda: plan(LISTED, {"x": reduce(lambda x, _: [x], range(50_000), [])})),
    "huge exponent": ("$x", lambda: plan(LISTED, {"x": ["1e999999999"]})),
    "huge integer": ("$x", lambda: plan(LISTED, {"x": [1 << 10_000_000]})),
    "endless line": ("line of over", lambda: upload(io.BufferedReader(Endless()))),
    "nested JSON": ("Line 1", lambda: upload(io.StringIO('{"a":' + "[" * 1_000_000), format="jsonl")),
    "stray cell": ("stray", lambda: upload(workbook(stray=True), format="excel")),
    "zip bomb": ("unpacks", lambda: upload(workbook(bomb=True), format="excel")),
}

if __name__ == "__main__":
    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + (512 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for name, (_, attempt) in EXCESSES.items():
        try:
            attempt()
            ending = ["accepted", ""]
        except Exception as error:
            ending = ["refused" if isinstance(error, Error) else type(error).__name__, str(error)[:300]]
        print(json.dumps([name, *ending]), flush=True)
