"""Whole arrays of plainly written cells, converted at once.

Nothing here refuses a cell. Whatever is not plain is left for `Rules`, with which these must agree.
"""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covault.client.data.convert.arrays import Guess, holds, integers, matching, plain_array
from covault.client.data.convert.fast_times import clocks, moments
from covault.client.data.convert.values import Rules
from covault.encoding.limbs import (
    Limbs,
    Mask,
    fixed_values,
    flags,
    limb_count,
    null_mask,
    text_array,
    to_limbs,
)
from covault_compiler.sql.types import Kind


def convert(rules: Rules, cells: pa.Array | list[Any]) -> tuple[Limbs, Mask] | None:
    """Raw limbs and which of them hold, or None if this has no short cut."""
    try:
        guess = (_exact_numbers if isinstance(cells, list) else _CONVERTERS[rules.type.kind])(rules, cells)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if guess is None:
        return None
    raw, done = guess
    if raw.ndim == 2:
        whole = (rules.column.low, rules.column.high) == rules.type.limits
        return guess if whole else None
    for number in rules.null_numbers:
        near = int(number.scaleb(rules.type.scale))
        done &= (raw < near - 1) | (raw > near + 1)
    limbs = np.empty((len(raw), limb_count(rules.type)), np.uint64)
    limbs[:, 0] = raw
    if limbs.shape[1] > 1:
        limbs[:, 1:] = -(raw < 0).astype(np.int64)[:, None]
    return limbs, done & (raw >= rules.column.low) & (raw <= rules.column.high)


def _numbers(rules: Rules, array: pa.Array) -> Guess | None:
    scale = rules.type.scale
    if pa.types.is_string(array.type):
        return _number_texts(rules, array)
    if pa.types.is_integer(array.type) and not scale:
        return integers(array)
    if pa.types.is_integer(array.type):
        array = array.cast(pa.decimal128(20, 0))
    if pa.types.is_decimal(array.type):
        return _decimals(rules, array)
    if array.type not in (pa.float32(), pa.float64()) or scale > 15:
        return None
    narrow = array.type == pa.float32()
    value = fixed_values(array.cast(pa.string()).cast(pa.float64()) if narrow else array, np.float64)[:, 0]
    with np.errstate(all="ignore"):
        exact = value * 10.0**scale
        units = np.rint(exact)
        # A decimal of at most 15 digits that gives this float is its shortest form.
        done = (units / 10.0**scale == value) & (abs(units) < 1e15)
        if rules.options.round:
            done |= (abs(exact - units) < 0.499) & (abs(units) < 1e11)
        if narrow:
            done &= abs(value) < 2**24
        return units.astype(np.int64), done & ~null_mask(array)


def _exact_numbers(rules: Rules, cells: list[Any]) -> Guess | None:
    """JSON and database drivers give Decimals, and among them whole numbers."""
    if rules.type.kind not in (Kind.INTEGER, Kind.DECIMAL):
        return None
    texts = [str(x) if type(x) is Decimal or (type(x) is int and abs(x) < 10**18) else "" for x in cells]
    plain = matching(plain_array(texts, str), r"-?\d{1,18}(\.\d{1,18})?")
    return _decimals(rules, plain.cast(pa.decimal128(38, 18)))


def _number_texts(rules: Rules, array: pa.Array) -> Guess:
    marks = rules.ways if len(rules.ways) == 1 else ()
    if not rules.type.scale and rules.type.size <= 64 and not holds(array, b"xX"):  # Arrow reads hex
        try:
            return integers(array.cast(pa.int64() if rules.type.signed else pa.uint64()))
        except pa.ArrowInvalid:
            pass
    whole, part = r"\d{1,18}", ""
    if marks:
        gap = "," if marks == (".",) else "."
        whole, part = rf"(\d{{1,18}}|[1-9]\d{{0,2}}([{gap}]\d{{3}}){{1,5}})", rf"([{marks[0]}]\d{{1,18}})?"
    array = matching(array, f"-?{whole}{part}")
    if marks and holds(array, gap.encode()):
        array = pc.replace_substring(array, gap, "")
    if marks == (",",):
        array = pc.replace_substring(array, ",", ".")
    if rules.type.scale <= 18 and not rules.options.round:
        return _decimals(rules, array.cast(pa.decimal128(38, rules.type.scale)))
    return _decimals(rules, array.cast(pa.decimal128(38, 18)))


def _decimals(rules: Rules, array: pa.Array) -> Guess:
    scale = rules.type.scale
    if array.type.precision - array.type.scale + scale > 38:
        raise pa.ArrowInvalid("Scaling may overflow.")
    if rules.options.round and array.type.scale > scale:
        array = pc.round(array, scale, "half_towards_infinity")
    low, high = fixed_values(array.cast(pa.decimal128(38, scale)), np.int64).T
    return low, (high == low >> 63) & ~null_mask(array)


def _booleans(rules: Rules, array: pa.Array) -> Guess | None:
    return (flags(array).view(np.uint8), ~null_mask(array)) if pa.types.is_boolean(array.type) else None


def _labels(rules: Rules, array: pa.Array) -> Guess | None:
    if not pa.types.is_string(array.type):
        return None
    return integers(pc.index_in(array, text_array(rules.type.labels)))


def _texts(rules: Rules, array: pa.Array) -> Guess | None:
    if not pa.types.is_string(array.type) or holds(array, b"\0"):
        return None
    if (pc.max(pc.binary_length(array)).as_py() or 0) > rules.type.size:
        return None
    array.validate(full=True)
    return to_limbs(rules.type, array), ~null_mask(array)


def _binaries(rules: Rules, array: pa.Array) -> Guess | None:
    is_uuid = rules.type.kind is Kind.UUID
    size = 16 if is_uuid else rules.type.size
    if pa.types.is_string(array.type):
        counts = (8, 4, 4, 4, 12) if is_uuid else (2 * size,)
        array = matching(array, "-".join(f"[0-9a-fA-F]{{{count}}}" for count in counts))
        done = ~null_mask(array)
        digits = "".join(array.drop_null().to_pylist()).replace("-", "")
        data = np.zeros((len(array), size), np.uint8)
        data[done] = np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, size)
    elif array.type in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(size)):
        data, done = fixed_values(array.cast(pa.binary(size)), np.uint8), ~null_mask(array)
    else:
        return None
    limbs = np.zeros((len(array), limb_count(rules.type)), np.uint64)
    limbs.view(np.uint8)[:, :size] = data[:, ::-1]
    return limbs, done


_CONVERTERS = {
    Kind.BOOLEAN: _booleans,
    Kind.INTEGER: _numbers,
    Kind.DECIMAL: _numbers,
    Kind.DATE: moments,
    Kind.TIMESTAMP: moments,
    Kind.TIMESTAMPTZ: moments,
    Kind.TIME: clocks,
    Kind.ENUM: _labels,
    Kind.VARCHAR: _texts,
    Kind.BINARY: _binaries,
    Kind.UUID: _binaries,
}
