"""Work on arrays that takes stages of its own: holding, totals, running totals and loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from covault_compiler.circuits.numbers import Number
from covault_compiler.oblivious.fold import Fold, FoldOp
from covault_compiler.planner.core.flow import Stored
from covault_compiler.planner.core.multi_task import scan_flow, sort_flow, total_flow
from covault_compiler.planner.core.schedule import Schedule
from covault_compiler.planner.models.arithmetic.arrays import (
    FLOAT,
    Array,
    arrays_of,
    constants,
    flow_of,
    mapped,
    whole,
)
from covault_compiler.planner.models.arithmetic.reals import Reals, joined


@dataclass(frozen=True)
class Stages:
    """Adds the stages of one statistic to a plan, under its name."""

    schedule: Schedule
    name: str

    def held(self, title: str, arrays: Sequence[Array], room: int | None = None) -> list[Array]:
        """Equally long arrays, computed once and stored.

        With `room`, they are cut anew into tasks that have so many bits for each lane, and no longer go with others.
        """
        flow = flow_of(arrays)
        stored = self.schedule.store(f"{self.name}: {title}", flow)
        width = None if room is None else max(room, sum(stored.widths))
        height = flow.height if width is None else self.schedule.height(stored.source, width)
        return arrays_of(stored.flow(height), (array.shape for array in arrays))

    def shared(self, title: str, arrays: Sequence[Array]) -> list[Array]:
        """As `held`, unless they have one task, which can go straight on."""
        return self.held(title, arrays) if any(array.flow.count > 1 for array in arrays) else list(arrays)

    def kept(self, title: str, arrays: Sequence[Reals]) -> list[Reals]:
        """Short arrays of any lengths, computed once and stored."""
        return _parts(self.schedule.store(f"{self.name}: {title}", flow_of([joined(arrays)])), arrays)

    def totals(self, title: str, arrays: Sequence[Array]) -> Array:
        """A short array with the exact sum of each long one. Lanes that hold no row must be zero."""
        rows = max(map(len, arrays))
        most = [((1 << array.shape.width) - 1) * rows for array in arrays]
        folds = [Fold(FoldOp.SUM, top.bit_length()) for top in most]
        title, long = f"{self.name}: {title}", flow_of(arrays)
        flow = total_flow(self.schedule, title, long, folds)
        if long.count == 1 and self.schedule.model.parts_deep_work:
            flow = self.schedule.store(title, flow).flow(1)
        codes = arrays_of(flow, [whole(0, max(most))] * len(arrays))
        offsets = constants(array.shape.frame.offset * rows for array in arrays)
        return mapped(_sum, codes[0].followed_by(*codes[1:]), offsets)

    def maxima(self, title: str, arrays: Sequence[Array]) -> list[Array]:
        """The greatest value of each long array of whole numbers, stored."""
        folds = [Fold(FoldOp.MAX, array.shape.width) for array in arrays]
        flow = total_flow(self.schedule, f"{self.name}: {title}", flow_of(arrays), folds)
        return self.held(title, arrays_of(flow, (array.shape for array in arrays)))

    def in_order(self, rows: Array) -> Array:
        """Sorted by their bits, and cut anew. The top bit marks lanes with no row, whose others become arbitrary."""
        return Array(sort_flow(self.schedule, flow_of([rows]), rows.shape.width, 0, len(rows)), 0, rows.shape)

    def running(
        self,
        values: Sequence[Array],
        key: Array | None = None,
        backwards: bool = False,
        op: FoldOp = FoldOp.SUM,
    ) -> list[Array]:
        """Running totals of unsigned numbers, which start afresh where `key` changes.

        Several tasks read the arrays twice, so they should be `shared`.
        """
        assert not any(value.shape.frame.offset for value in values)
        growth = (len(values[0]) - 1).bit_length() * (op is FoldOp.SUM)
        folds = [Fold(op, value.shape.width + growth) for value in values]
        flow = flow_of([*values, constants([0]) if key is None else key])
        flow = scan_flow(self.schedule, flow, folds, backwards, again=True)
        return arrays_of(flow, (whole(0, (1 << fold.width) - 1) for fold in folds))

    def iterated(
        self, state: Sequence[Reals], step: Callable[[list[Reals]], Sequence[Reals]], times: int
    ) -> list[Reals]:
        """Applies `step` to short arrays so many times. It is compiled once, so it must draw no noise."""
        schedule = self.schedule
        start = self.kept("start", state)
        first, counted = len(schedule.stages), len(schedule.tallies)
        after = step(start)
        assert [*map(len, after)] == [*map(len, state)]
        stored = schedule.store(f"{self.name}: improve the estimates", flow_of([joined(after)]))
        assert len(schedule.tallies) == counted
        return _parts(schedule.repeat(first, times - 1, stored), state)


def _parts(stored: Stored, like: Sequence[Reals]) -> list[Reals]:
    starts = accumulate(map(len, like), initial=0)
    flows = (stored.window(start, len(a)).flow(len(a)) for start, a in zip(starts, like, strict=False))
    return [Reals(flow, 0, FLOAT) for flow in flows]


def _sum(a: Number, b: Number) -> Number:
    return a + b
