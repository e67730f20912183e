"""The public half of a summation: which partitions each of its sums covers.

Expressions run as their usual circuits, in the clear, over all partitions at once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from covault_compiler.circuits.evaluate import evaluate
from covault_compiler.circuits.keys import OrderedBits, result_bits
from covault_compiler.circuits.tabulate import run
from covault_compiler.circuits.values import Shape, Value
from covault_compiler.paillier.measures import TallyMeasure
from covault_compiler.paillier.query import Summation
from covault_compiler.program.kernel import Bit, Circuit
from covault_compiler.sql.logical.expressions import Expr
from covault_compiler.sql.logical.nodes import SortKey

Partition = tuple[int | None, ...]


class Group(NamedTuple):
    """One row of the result, as far as public columns decide it."""

    partitions: list[list[Partition]]  # for each FILTER in `Summation.asked`
    cells: list[int]  # the bits of each public result column, and 0 for a measure
    ranks: list[int]  # by each public sort key, and 0 for a measure


def groups(summation: Summation, stored: Iterable[Partition]) -> list[Group]:
    """A source names a partition only if it has rows there, so which groups exist is public."""
    everywhere = _Lanes(summation, list(dict.fromkeys(stored)))
    passed = zip(everywhere.partitions, everywhere.truth(summation.condition), strict=True)
    lanes = _Lanes(summation, [partition for partition, passes in passed if passes])
    codes = [lanes.codes(key, lambda value: OrderedBits(value.shape).encode(value)) for key in summation.keys]
    members: dict[tuple[int, ...], list[int]] = {} if codes else {(): []}
    for lane in range(len(lanes.partitions)):
        members.setdefault(tuple(code[lane] for code in codes), []).append(lane)
    filters = [lanes.truth(condition) for condition in summation.asked]

    # The one group of a query without keys may be empty, but then its public cells are constants.
    firsts = [
        lanes.partitions[m[0]] if codes else tuple(c.low for c in summation.public.values())
        for m in members.values()
    ]
    samples, zeros, cells, ranks = _Lanes(summation, firsts), [0] * len(firsts), [], []
    for cell, column in zip(summation.cells, summation.result.columns, strict=True):
        cells.append(
            zeros if isinstance(cell, TallyMeasure) else samples.codes(cell, partial(result_bits, column))
        )
    for cell, key in summation.order:
        ranks.append(zeros if isinstance(cell, TallyMeasure) else samples.ranks(cell, key))
    return [
        Group(
            [[lanes.partitions[lane] for lane in group if passes[lane]] for passes in filters],
            [column[n] for column in cells],
            [column[n] for column in ranks],
        )
        for n, group in enumerate(members.values())
    ]


def transposed(rows: Sequence[int], width: int) -> list[int]:
    """Bit j of result i is bit i of row j."""
    size = (width + 7) // 8
    packed = np.frombuffer(b"".join(row.to_bytes(size, "little") for row in rows), np.uint8)
    bits = np.unpackbits(packed.reshape(len(rows), size), axis=1, count=width, bitorder="little")
    return [int.from_bytes(row, "little") for row in np.packbits(bits.T, axis=1, bitorder="little")]


class _Lanes:
    def __init__(self, summation: Summation, partitions: Sequence[Partition]) -> None:
        self.partitions, self._circuit, self._planes = partitions, Circuit(), list[int]()
        self._values = {}
        for place, (ref, column) in enumerate(summation.public.items()):
            shape, null = Shape.of(column), 1 << column.width
            codes = [
                null if (raw := partition[place]) is None else raw - column.low for partition in partitions
            ]
            self._planes += transposed(codes, shape.width)
            self._values[ref] = shape.unpack(self._circuit.inputs(shape.width))

    def codes(self, expression: Expr, encode: Callable[[Value], Sequence[Bit]]) -> list[int]:
        kernel, used = self._circuit.kernel(encode(evaluate(expression, self._values)))
        return transposed(run(kernel, self._planes, used, len(self.partitions)), len(self.partitions))

    def truth(self, condition: Expr) -> list[int]:
        return self.codes(condition, lambda value: [value.true])

    def ranks(self, expression: Expr, key: SortKey) -> list[int]:
        codes = self.codes(
            expression, lambda value: OrderedBits(value.shape, key.descending, key.nulls_first).encode(value)
        )
        ranks = {code: rank for rank, code in enumerate(sorted(set(codes)))}
        return [ranks[code] for code in codes]
