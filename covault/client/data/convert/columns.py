"""One column of a batch: the plain cells at once, then each distinct other cell by the rules."""

import contextlib
from datetime import UTC, time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from covault.client.data.convert import fast, times
from covault.client.data.convert.arrays import PLAIN_TYPES, only, plain_array
from covault.client.data.convert.fast_times import NANOSECONDS
from covault.client.data.convert.refusal import Ambiguous, Refusal
from covault.client.data.convert.values import Rules
from covault.encoding.limbs import Raw, fixed_values, flags, int_limbs, limb_count, null_mask, text_array
from covault_compiler.sql.types import DATES_AND_TIMES, Kind

_MAX_COPIED_BYTES = 1 << 26
"""Many cells may share one long text. Past this size they stay a list, which holds it once."""


class BadCell(Exception):
    """A cell that its column refuses, and its place in the batch. A wrong one comes before an ambiguous one."""

    def __init__(self, every: list[tuple[Refusal, list[int]]]) -> None:
        """`every` has each cause, with the places that have it."""
        self.refusal, (self.index, *_) = min(every, key=lambda x: (isinstance(x[0], Ambiguous), x[1][0]))
        super().__init__(self.refusal.problem)
        self.every, self.has_doubts = every, any(isinstance(refusal, Ambiguous) for refusal, _ in every)


def convert_column(rules: Rules, cells: pa.Array | list[Any], check_all: bool = False) -> Raw:
    """A column's cells as raw values. Raises `BadCell` at the first that is wrong, or with `check_all` at the end."""
    cells = _simplified(cells)
    limbs, nulls = np.zeros((len(cells), limb_count(rules.type)), np.uint64), np.zeros(len(cells), np.bool_)
    if not isinstance(cells, list):
        if pa.types.is_string(cells.type):
            cells = only(cells, ~_is_null_text(rules, cells))
            _look_ahead(rules, cells)
        if rules.column.nullable:
            nulls = null_mask(cells)
    limbs, done = fast.convert(rules, cells) or (limbs, nulls)
    rest = np.flatnonzero(~(done | nulls))
    if not len(rest):
        return Raw(limbs, nulls)
    values, which = distinct_cells(cells, rest)
    raws = _by_the_rules(rules, values, which, rest, check_all)
    limbs[rest] = int_limbs(rules.type, raws)[which]
    nulls[rest] = np.array([raw is None for raw in raws])[which]
    return Raw(limbs, nulls)


def _by_the_rules(
    rules: Rules, values: list[Any], which: NDArray[Any], rows: NDArray[Any], check_all: bool
) -> list[int | None]:
    """Convert values, where values[which[i]] stands in rows[i]."""
    raws: list[int | None] = []
    causes: dict[str, tuple[Refusal, list[int]]] = {}
    for place, value in enumerate(values):
        try:
            raws.append(rules.raw(value))
        except Refusal as refusal:
            causes.setdefault(refusal.problem, (refusal, []))[1].append(place)
            if not check_all and not isinstance(refusal, Ambiguous):
                break
    if not causes:
        return raws
    bad = BadCell([(refusal, rows[np.isin(which, places)].tolist()) for refusal, places in causes.values()])
    if bad.has_doubts and len(rules.ways) == 1 and (check_all or isinstance(bad.refusal, Ambiguous)):
        return _by_the_rules(rules, values, which, rows, check_all)
    raise bad


def _is_null_text(rules: Rules, texts: pa.Array) -> NDArray[np.bool_]:
    return flags(pc.is_in(texts, text_array(sorted(rules.nulls))))


def _look_ahead(rules: Rules, texts: pa.Array) -> None:
    """Learn the column's way from the first cells, so that the rest can take the short cut."""
    if len(rules.ways) > 1 and rules.type.kind in (Kind.INTEGER, Kind.DECIMAL, *DATES_AND_TIMES):
        for text in texts[:16].to_pylist():
            try:
                rules.raw(text)
            except Ambiguous:
                continue
            except Refusal:
                break


def _simplified(cells: pa.Array | list[Any]) -> pa.Array | list[Any]:
    """The same cells in the plainest Arrow type that holds them exactly, if there is one."""
    if isinstance(cells, list):
        types = set(map(type, cells)) - {type(None)}
        if types in ({str}, {bytes}) and sum(map(len, filter(None, cells))) > _MAX_COPIED_BYTES:
            return cells
        if len(types) == 1 and (kind := types.pop()) in PLAIN_TYPES:
            with contextlib.suppress(OverflowError, UnicodeError):
                return plain_array(cells, kind)
        return cells
    if pa.types.is_dictionary(cells.type):
        return _decoded(_simplified(cells.dictionary), cells.indices)
    if cells.type == pa.uuid():
        return cells.storage
    if cells.type in (pa.large_string(), pa.string_view(), pa.null()):
        return cells.cast(pa.string())
    return cells.cast(pa.binary()) if cells.type == pa.binary_view() else cells


def _decoded(dictionary: pa.Array, indices: pa.Array) -> pa.Array | list[Any]:
    if dictionary.type in (pa.string(), pa.binary(), pa.large_binary()):
        size = pc.sum(pc.binary_length(dictionary).take(indices)).as_py()
        if (size or 0) > _MAX_COPIED_BYTES:
            values = dictionary.to_pylist()
            return [None if index is None else values[index] for index in indices.to_pylist()]
    return dictionary.take(indices)


def distinct_cells(cells: pa.Array | list[Any], rows: NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
    """The cells of these rows as Python values, and the place of each row among them. Arrow's come once each."""
    cells, which = _simplified(cells), np.arange(len(rows))
    if isinstance(cells, list):
        return [cells[row] for row in rows.tolist()], which
    cells = cells.take(rows)
    with contextlib.suppress(pa.ArrowNotImplementedError):
        encoded = cells.dictionary_encode("encode")
        cells, which = encoded.dictionary, fixed_values(encoded.indices, np.int32)[:, 0]
    return python_cells(cells), which


def python_cells(cells: pa.Array | list[Any]) -> list[Any]:
    """Cells as the Python values that `Rules` takes, with nothing rounded on the way."""
    cells = _simplified(cells)
    if isinstance(cells, list):
        return cells
    if cells.type in (pa.float16(), pa.float32()):
        return list(cells.to_numpy(zero_copy_only=False))
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"), safe=False)
    if pa.types.is_timestamp(cells.type):
        return [_moment(ticks, cells.type) for ticks in cells.cast(pa.int64()).to_pylist()]
    if pa.types.is_time(cells.type):  # Arrow would drop nanoseconds, and wrap at midnight
        counts = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()).to_pylist()
        return [None if ticks is None else _clock(ticks * NANOSECONDS[cells.type.unit]) for ticks in counts]
    values: list[Any] = cells.to_pylist()
    return values


def _clock(nanoseconds: int) -> time | str:
    seconds, part = divmod(nanoseconds, 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{part:09}"
    return text if part % 1000 or not 0 <= seconds < 86_400 else time.fromisoformat(text)


def _moment(ticks: int | None, type: pa.TimestampType) -> times.Moment | str | None:
    if ticks is None:
        return None
    micro, nano = divmod(ticks * NANOSECONDS[type.unit], 1000)
    try:
        at = times.EPOCH + micro * times.MICROSECOND
    except OverflowError:
        return "beyond the year 9999"
    return times.Moment(at.replace(tzinfo=UTC) if type.tz else at, nano)
