"""Checks rows that come from outside, and stores them under a key that their maker does not know."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from covault_compiler.circuits.integers import add, less
from covault_compiler.circuits.logic import Word, all_of, any_of, invert, word
from covault_compiler.oblivious import bitwise
from covault_compiler.oblivious.fold import Fold, FoldOp, total
from covault_compiler.planner.core.plan import Output, Plan, Stage
from covault_compiler.planner.scan.key_checks import PartitionStarts, disorder, seam_stages
from covault_compiler.program.builder import Builder, LaneFunction
from covault_compiler.program.cost import Cost, task_cost
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.instructions import Program
from covault_compiler.program.kernel import ZERO, Bit
from covault_compiler.program.task import Rows, Segment, Task
from covault_compiler.sql.types import Column, Kind, Table


def plan_ingress(
    table: Table, segments: Sequence[Segment], partitions: Sequence[int] = (), model: CostModel | None = None
) -> Plan:
    """`partitions` are the sizes of those that the segments hold, if several. Every verdict must be 1."""
    layout = PartitionStarts(segments, partitions)
    stored = tuple(Segment(f"checked.{i}", segment.rows) for i, segment in enumerate(segments))
    stage = check_stage(
        f"check rows of {table.name}",
        table,
        segments,
        [segment.name for segment in stored],
        model or CostModel(),
        layout,
    )
    seams = seam_stages(table, stored, layout) if table.primary_key else ()
    disclosures = ("The padded number of rows in each partition.", "Whether the batch fits the schema.")
    return Plan((stage, *seams), Output(table, stored), disclosures=disclosures)


def check_stage(
    title: str,
    table: Table,
    segments: Sequence[Segment],
    names: Sequence[str],
    model: CostModel,
    layout: PartitionStarts | None = None,
) -> Stage:
    """A task for each segment, which reveals whether it is well formed and stores it under its new name."""
    model = model.among(len(segments))

    def tasks() -> Iterator[Task]:
        for index, (segment, name) in enumerate(zip(segments, names, strict=True)):
            program = _program(table, segment.rows, model)
            publics = (layout.continuing(index),) if layout and program.publics else ()
            yield Task(program, ((Rows(segment, 0, segment.rows),),), (name,), publics)

    cost = sum((task_cost(_program(table, segment.rows, model), 1) for segment in segments), Cost())
    return Stage(title, len(segments), cost, tasks)


@lru_cache(maxsize=64)
def _program(table: Table, lanes: int, model: CostModel) -> Program:
    """No query depends on the codes of padding rows, so those need only be well formed like the rest."""
    builder = Builder(model)
    rows = builder.load(lanes, table.width)
    (faults,) = builder.map(_checker(table), rows)
    if table.primary_key and lanes > 1:
        faults = builder.concat([faults, disorder(builder, table, rows)])
    builder.reveal(builder.map(bitwise.invert, total(builder, Fold(FoldOp.MAX, 1), faults))[0])
    builder.store(rows)
    return builder.finish()


@lru_cache(maxsize=64)
def _checker(table: Table) -> LaneFunction:
    def check(row: list[Bit]) -> list[list[Bit]]:
        columns = zip(table.secret_columns, table.starts, strict=False)
        return [[any_of(_faulty(column, row, start) for column, start in columns)]]

    return check


def _faulty(column: Column, row: Word, start: int) -> Bit:
    code = row[start : start + column.width]
    most = column.high - column.low
    fault = ZERO if most.bit_count() == column.width else less(word(most, column.width), code)
    if column.nullable:
        fault |= row[start + column.width] & any_of(code)
    if column.type.kind is not Kind.VARCHAR:
        return fault
    width = 8 * column.type.size
    raw = add(code, word(column.low, width), width)
    return fault | _bad_text([raw[end - 8 : end] for end in range(width, 0, -8)])


def _bad_text(text: Sequence[Word]) -> Bit:
    """Unless the bytes are UTF-8 (RFC 3629, section 4) followed by zeros. Results must always decode."""
    faults, ended, due = list[Bit](), ZERO, [ZERO] * (len(text) + 3)
    for i, b in enumerate(text):
        *_, next4, next5, _, _ = text[i + 1] if i + 1 < len(text) else word(0, 8)
        lead = b[7] & b[6]
        long = lead & b[5]
        four = long & b[4]
        for distance, flag in enumerate((lead, long, four), 1):
            due[i + distance] ^= flag
        small = all_of(invert(b[1:4]))
        nought = small & ~b[0]
        high = next5 | next4
        overlong = (lead ^ long) & ~b[4] & small
        bad_three = (long ^ four) & ((nought & ~next5) ^ (b[3] & b[2] & ~b[1] & b[0] & next5))
        bad_four = four & ((nought & ~high) ^ (b[3] | b[2] & (b[1] | b[0] | high)))
        zero = all_of([nought, *invert(b[4:])])
        faults += due[i] ^ b[7] ^ lead, overlong ^ bad_three ^ bad_four, ended & ~zero
        ended = zero
    return any_of(faults) | any_of(due[len(text) :])
