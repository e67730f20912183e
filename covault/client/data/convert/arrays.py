"""Small operations on Arrow arrays, for the short cuts."""

from itertools import repeat
from operator import is_not
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from covault.encoding.limbs import Mask, fixed_values, flags, null_mask, string_array

Guess = tuple[NDArray[Any], Mask]  # raw values, as integers or limbs, and which of them hold

PLAIN_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), bytes: pa.binary()}


def integers(array: pa.Array) -> Guess:
    """An integer array's values, and which of them are not NULL."""
    dtype = f"{'i' if pa.types.is_signed_integer(array.type) else 'u'}{array.type.byte_width}"
    return fixed_values(array, dtype)[:, 0], ~null_mask(array)


def matching(array: pa.Array, pattern: str) -> pa.Array:
    """The texts that match, and NULL for the others."""
    return only(array, flags(pc.match_substring_regex(array, f"^(?:{pattern})$")))


def only(texts: pa.Array, keep: Mask) -> pa.Array:
    """These texts with NULL wherever they are not kept."""
    if keep.all():
        return texts
    valid = np.packbits(np.pad(keep & ~null_mask(texts), (texts.offset, 0)), bitorder="little")
    buffers = [pa.py_buffer(valid), *texts.buffers()[1:]]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset)


def holds(texts: pa.Array, wanted: bytes) -> bool:
    """Whether any of these bytes may occur in the texts."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    content = bytes(memoryview(data or b"")[ends[0] : ends[-1]])
    return any(byte in content for byte in wanted)


def plain_array(cells: list[Any], kind: type) -> pa.Array:
    """Of cells that are None or of one of the `PLAIN_TYPES`. `pa.array` would import pandas."""
    rows, valid = len(cells), None
    if None in cells:
        present = np.fromiter(map(is_not, cells, repeat(None)), np.bool_, rows)
        valid, blank = pa.py_buffer(np.packbits(present, bitorder="little")), kind()
        cells = [blank if cell is None else cell for cell in cells]
    if kind in (str, bytes):
        data = "".join(cells).encode() if kind is str else b"".join(cells)
        sizes = np.fromiter(map(len, cells), np.int32, rows)
        if sizes.sum() != len(data):  # not all of the text is ASCII
            sizes = np.fromiter(map(len, map(str.encode, cells)), np.int32, rows)
        return string_array(valid, sizes, data).view(PLAIN_TYPES[kind])
    values: NDArray[Any]
    if kind is bool:
        values = np.packbits(np.array(cells, np.bool_), bitorder="little")
    else:
        values = np.array(cells, np.int64 if kind is int else np.float64)
    return pa.Array.from_buffers(PLAIN_TYPES[kind], rows, [valid, pa.py_buffer(values)])
