"""Arrow arrays to raw values and back.

Raw values are a matrix of 64-bit limbs with a row for each value, least significant limb first. Arrays are
read and built through their buffers, as pyarrow's own converters would import pandas.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from covault_compiler.sql.types import Kind, SqlType

Bytes = NDArray[np.uint8]
Limbs = NDArray[np.uint64]
Mask = NDArray[np.bool_]


class Raw(NamedTuple):
    """One column's raw values, and which of them are NULL."""

    limbs: Limbs  # arbitrary where NULL
    nulls: Mask


def arrow_type(type: SqlType) -> pa.DataType:
    """The Arrow type that holds a SQL type's values."""
    match type.kind:
        case Kind.BOOLEAN:
            return pa.bool_()
        case Kind.INTEGER if type.size > 64:
            return pa.decimal256(39, 0)
        case Kind.INTEGER:
            return pa.type_for_alias(f"{'' if type.signed else 'u'}int{type.size}")
        case Kind.DECIMAL:
            return (pa.decimal128 if type.size <= 38 else pa.decimal256)(type.size, type.scale)
        case Kind.DOUBLE:
            return pa.float64()
        case Kind.DATE:
            return pa.date32()
        case Kind.TIMESTAMP:
            return pa.timestamp("us")
        case Kind.TIMESTAMPTZ:
            return pa.timestamp("us", "UTC")
        case Kind.TIME:
            return pa.time64("us")
        case Kind.ENUM:
            return pa.dictionary(pa.int32(), pa.string(), ordered=True)
        case Kind.VARCHAR:
            return pa.string()
        case Kind.BINARY:
            return pa.binary(type.size)
        case Kind.UUID:
            return pa.uuid()


def null_mask(array: pa.Array) -> Mask:
    """Which of an array's values are NULL, as NumPy booleans."""
    return flags(array.is_null()) if array.null_count else np.zeros(len(array), np.bool_)


def flags(array: pa.Array) -> Mask:
    """The values of a Boolean array; those of its NULLs are arbitrary."""
    bits = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return np.unpackbits(bits, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)


def int_limbs(type: SqlType, values: Sequence[int | None]) -> Limbs:
    """Python integers as limbs, in two's complement. None becomes zero."""
    count = limb_count(type)
    mask = (1 << 64 * count) - 1
    data = b"".join([((x or 0) & mask).to_bytes(8 * count, "little") for x in values])
    return np.frombuffer(data, np.uint64).reshape(len(values), count)


def from_raw(type: SqlType, values: Sequence[int | None]) -> pa.Array:
    """An Arrow array of raw values that are given as Python integers."""
    return from_limbs(type, int_limbs(type, values), np.array([x is None for x in values], np.bool_))


def from_limbs(type: SqlType, raw: Limbs, nulls: Mask | None) -> pa.Array:
    """An Arrow array of raw values that are given as limbs."""
    rows, target = len(raw), arrow_type(type)
    valid = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))

    def build(of: pa.DataType, data: NDArray[Any]) -> pa.Array:
        return pa.Array.from_buffers(of, rows, [valid, pa.py_buffer(np.ascontiguousarray(data).ravel())])

    match type.kind:
        case Kind.BOOLEAN:
            return build(target, np.packbits(raw[:, 0] != 0, bitorder="little"))
        case Kind.ENUM:
            indices = build(pa.int32(), raw.astype(np.uint32))
            return pa.DictionaryArray.from_arrays(indices, text_array(type.labels), ordered=True)
        case Kind.VARCHAR:
            text = raw.view(np.uint8)[:, : type.size][:, ::-1]
            used = text != 0
            array = string_array(valid, np.count_nonzero(used, axis=1), text[used])
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:  # ingress checks a source's ranges, not its UTF-8
                cells = array.cast(pa.binary()).to_pylist()
                return pa.array([x if x is None else x.decode(errors="replace") for x in cells], target)
            return array
        case Kind.BINARY:
            return build(target, raw.view(np.uint8)[:, : type.size][:, ::-1])
        case Kind.UUID:
            return pa.ExtensionArray.from_storage(target, build(pa.binary(16), raw.view(np.uint8)[:, ::-1]))
        case _:
            return build(target, raw if target.byte_width >= 8 else raw.astype(f"u{target.byte_width}"))


def to_limbs(type: SqlType, array: pa.Array) -> Limbs:
    """The raw values of an Arrow array. Those of NULLs are arbitrary."""
    rows, target = len(array), arrow_type(type)
    if array.null_count == rows:
        return np.zeros((rows, limb_count(type)), np.uint64)
    if type.kind is Kind.ENUM:
        array = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        indices = fixed_values(array.indices.cast(pa.int32()), np.int32).astype(np.uint64)
        if array.dictionary.equals(text_array(type.labels)):
            return indices
        places = {label: i for i, label in enumerate(type.labels)}
        place = np.array([places.get(x, len(places)) for x in array.dictionary.to_pylist()], np.uint64)
        return place.take(indices.view(np.int64), mode="clip")
    if array.type != target:
        array = array.cast(target)
    match type.kind:
        case Kind.BOOLEAN:
            return flags(array).astype(np.uint64)[:, None]
        case Kind.VARCHAR | Kind.BINARY | Kind.UUID:
            size = type.size or 16
            out = np.zeros((rows, 8 * limb_count(type)), np.uint8)
            if type.kind is Kind.VARCHAR:
                out[:, :size] = _padded_text(array, size)[:, ::-1]
            else:
                out[:, :size] = fixed_values(array, np.uint8)[:, ::-1]
            return out.view(np.uint64)
        case _:
            dtype = f"{'i' if type.signed else 'u'}{min(target.byte_width, 8)}"
            return fixed_values(array, dtype).astype(np.uint64)


def fixed_values(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """The buffer of a fixed-width array, with a row for each value."""
    width = array.type.byte_width
    data = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
    values: NDArray[Any] = data.view(dtype)
    return values.reshape(len(array), width // values.itemsize)


def text_array(texts: Sequence[str]) -> pa.Array:
    """An Arrow array of strings, built straight from their bytes."""
    encoded = [text.encode() for text in texts]
    return string_array(None, [len(text) for text in encoded], b"".join(encoded))


def limb_count(type: SqlType) -> int:
    """How many 64-bit words hold one raw value of a type."""
    if type.kind in (Kind.BOOLEAN, Kind.ENUM):
        return 1
    size: int = type.size if type.kind is Kind.VARCHAR else arrow_type(type).byte_width
    return max((size + 7) // 8, 1)


def _padded_text(array: pa.Array, size: int) -> Bytes:
    if array.null_count:  # a NULL may still own bytes
        array = array.fill_null(text_array([""])[0])
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    out = np.zeros((len(array), size), np.uint8)
    used = np.arange(size, dtype=np.int32) < np.diff(ends)[:, None]
    out[used] = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
    return out


def string_array(valid: pa.Buffer | None, lengths: Any, data: Bytes | bytes) -> pa.Array:
    """Texts of these lengths in bytes, which lie end to end in `data`."""
    ends = np.zeros(len(lengths) + 1, np.int32)
    ends[1:] = np.cumsum(lengths)
    return pa.Array.from_buffers(pa.string(), len(lengths), [valid, pa.py_buffer(ends), pa.py_buffer(data)])
