"""Runs a program's gates and its `Arrange` instructions.

An instruction makes a shuffle of its own and opens one ordering under it, unless it goes on with an earlier one's.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from covault import _native
from covault.mpc.arranging.machine import Machine, Table, Words
from covault_compiler.errors import PartyUnavailable
from covault_compiler.program.encoding import decode, encode
from covault_compiler.program.instructions import NOWHERE, Apply, Arrange, Operands
from covault_compiler.program.kernel import Kernel
from covault_compiler.program.lanes import Lanes

Numbers = NDArray[np.uint32]

_LINE = 512  # cells
# After so many passes over more rows than the cache holds, the keys of each range are brought together again.
_PASSES, _CACHED_ROWS = 4, 1 << 14


async def run_program(machine: Machine, code: bytes, memory: Words) -> None:
    """Runs an image's code on its memory."""
    for part in decode(code, 64 * memory.shape[1]):
        if isinstance(part, Arrange):
            await _arrange(machine, part, memory)
        else:
            await machine.run(part, memory)


async def _arrange(machine: Machine, step: Arrange, memory: Words) -> None:
    table = _read(memory, step.planes, step.length)
    if not step.resumes:
        table = await machine.shuffle(table, len(step.planes))
    rows = np.arange(step.length, dtype=np.uint32)
    if step.flagged:
        rows = rows[await _open(machine, table, rows, step.key, 1) == 1]
    if not step.key:
        rows, labels = rows[: step.room], np.zeros_like(rows[: step.room])
    elif not step.comparator:
        labels = await _open(machine, table, rows, 0, step.key)
    elif step.splitters:
        splitters = _read(memory, step.splitters, step.cells - 1)
        keys = np.concatenate([table[:, : splitters.shape[1]], splitters], axis=2)
        sample = np.arange(step.length, keys.shape[2], dtype=np.uint32)
        order = await _sort(
            machine,
            step.comparator,
            keys,
            _native.Ordering(np.concatenate([sample, rows]), len(sample), keys.shape[2]),
        )
        is_row = order < step.length
        rows, labels = order[is_row], np.cumsum(~is_row, dtype=np.uint32)[is_row]
    elif step.list_bits:
        lists, labels = 1 << step.list_bits, await _open(machine, table, rows, step.key, step.list_bits)
        if (listed := _native.fill_cells(rows, labels, lists, step.length // lists)) is None:
            raise PartyUnavailable("the rows of a shuffle do not fit their lists")
        order = await _sort(machine, step.comparator, table, _native.Ordering(listed, 0, step.length, lists))
        rows, labels = order.reshape(lists, -1).T.ravel(), np.zeros_like(order)
    else:
        order = await _sort(machine, step.comparator, table, _native.Ordering(rows, 0, step.room))
        # Flagged rows are a bucket, which must fit whole. Of others only the first are wanted.
        rows = order if step.flagged else order[: step.room]
        labels = np.zeros_like(rows)
    if step.offset:
        offset = _read(memory, step.offset, 1)
        (skipped,) = await _open(machine, offset, np.zeros(1, np.uint32), 0, len(step.offset))
        before = min(skipped, step.room), 0
        rows, labels = np.pad(rows, before, constant_values=NOWHERE), np.pad(labels, before)
    places = _native.fill_cells(rows, labels, step.cells, step.room)
    if places is None or (not step.comparator and places.max() == NOWHERE):
        raise PartyUnavailable("the rows of a shuffle do not fit their places")
    _write(table, places, step.targets, memory)


async def _sort(machine: Machine, comparator: Kernel, keys: Table, ordering: _native.Ordering) -> Numbers:
    """Quicksort, as `ordering` steers it. Each level's comparisons run side by side."""
    width, scratch = comparator.inputs // 2, np.zeros((len(keys), 0), np.uint64)
    keys, rows, compared = keys[:, : -(-width // 64)], np.arange(keys.shape[2], dtype=np.uint32), 0
    while lanes := len(left := ordering.left):
        planes = _planes(2 * width + 1, lanes)
        if 64 * scratch.shape[1] < planes.stop + _LINE:
            scratch = np.zeros((len(keys), (planes.stop + _LINE) // 64), np.uint64)
        reads, writes = (Operands.through(Lanes(lanes), tuple(some)) for some in (planes[:-1], planes[-1:]))
        _write(keys, left, planes[:width], scratch)
        _write(keys, ordering.right, planes[width:-1], scratch)
        compare = Apply(comparator, lanes, reads, writes)
        await machine.run(encode([compare], {at: at for at in planes}, planes.stop), scratch)
        lesser = scratch[:, planes[-1] // 64 :][:, : -(-lanes // 64)].copy()
        lesser[:, -1] &= ~np.uint64(0) >> np.uint64(-lanes % 64)
        ordering.advance(await machine.open(lesser))
        compared += lanes
        if len(rows) > _CACHED_ROWS and compared > _PASSES * len(rows):
            order, compared = ordering.order, 0
            keys, rows = keys.take(order, axis=2), rows.take(order)
            ordering.renumber()
    return rows.take(ordering.order)


async def _open(machine: Machine, table: Table, rows: Numbers, start: int, width: int) -> Numbers:
    """The number that these bits hold in each of these rows."""
    size = -(-len(rows) // 64)
    if not size:
        return np.zeros_like(rows)
    shares, planes = np.zeros((len(table), width * size), np.uint64), range(0, 64 * width * size, 64 * size)
    _write(table, rows, [*[NOWHERE] * start, *planes], shares)
    return _read((await machine.open(shares))[None], planes, len(rows)).ravel().astype(np.uint32)


def _planes(count: int, lanes: int) -> range:
    # An odd number of cache lines keeps the planes out of each other's cache sets.
    step = (-(-lanes // _LINE) | 1) * _LINE
    return range(0, count * step, step)


def _read(memory: Words, planes: Sequence[int], lanes: int) -> Table:
    table = np.empty((len(memory), -(-len(planes) // 64), lanes), np.uint64)
    addresses = np.array(planes, np.uint32)
    for cells, words in zip(memory, table, strict=True):
        _native.read_rows(cells, addresses, lanes, words)
    return table


def _write(table: Table, rows: Numbers, planes: Sequence[int], memory: Words) -> None:
    addresses = np.array(planes, np.uint32)
    for words, cells in zip(table, memory, strict=True):
        _native.write_rows(words, table.shape[2], rows, addresses, cells)
