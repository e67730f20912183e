"""LOWER, UPPER and STRIP_ACCENTS, which map each character to one other, or to none."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from covault_compiler.circuits import hangul
from covault_compiler.circuits.logic import all_of, mask, one_hot, parity
from covault_compiler.circuits.long_characters import candidates
from covault_compiler.circuits.text import Text, is_byte, squeeze
from covault_compiler.errors import SqlError
from covault_compiler.program.kernel import ZERO, Bit
from covault_compiler.sql.unicode.tables import case_mapping, unaccented

MAX_BYTES = 256
_MANY_FLIPS = 60  # from here on, choosing among neighbouring places costs less than testing each

# For each run of leading bytes: which bit of which slot flips, for which values of the last six bits.
_Flips = dict[bytes, dict[tuple[int, int], tuple[int, ...]]]
_REMOVAL = (-1, -1)  # in place of a slot and a bit: the whole character goes


def convert(text: Text, upper: bool, relevant: str | None = None) -> Text:
    """With `relevant`, only mappings from or to those characters apply: enough to compare with them."""
    if relevant is None and len(text) > MAX_BYTES:
        raise SqlError(f"LOWER and UPPER take at most {MAX_BYTES} bytes, unless compared with a literal.")
    return _mapped(text, case_mapping(upper), relevant)


def strip_accents(text: Text, relevant: str | None = None) -> Text:
    """Without marks, whether those are characters of their own or parts of others. `relevant` is as above."""
    # DuckDB takes characters apart, drops the marks, and puts together again what is left.
    return hangul.compose(_mapped(text, unaccented(), relevant)[: len(text) * 4 // 3])


def _mapped(text: Text, mapping: Mapping[str, str], relevant: str | None) -> Text:
    """A character's length may change. So each byte has a spare slot after it, and the gaps are closed last."""
    flips, resizes = _flips(mapping, relevant)
    slots = [list(slot) for byte in text for slot in (byte, [ZERO] * 8)]
    removed = [ZERO] * len(text)
    for length in sorted({len(prefix) + 1 for prefix in flips}):
        own = {prefix: changes for prefix, changes in flips.items() if len(prefix) + 1 == length}
        together = sum(map(len, own.values())) > _MANY_FLIPS
        for candidate in candidates(text, length, len(text) - length + 1, length, together):
            for (slot, bit), change in _changes(candidate.text, own).items():
                for start, applies in candidate.placed(change):
                    if (slot, bit) == _REMOVAL:
                        removed[start : start + length] = [
                            flag ^ applies for flag in removed[start : start + length]
                        ]
                    else:
                        slots[2 * start + slot][bit] ^= applies
    slots[::2] = [mask(~flag, slot) for flag, slot in zip(removed, slots[::2], strict=True)]
    if not resizes:
        return slots[::2]
    return squeeze([slot for slot in slots if any(bit is not ZERO for bit in slot)])


def _changes(character: Text, flips: _Flips) -> dict[tuple[int, int], Bit]:
    """Whether each bit flips."""
    *leading, last = character
    endings = cache(lambda: one_hot(last[:6]))
    ends_in = cache(lambda values: parity(endings()[value] for value in values))
    result = defaultdict[tuple[int, int], Bit](lambda: ZERO)
    for prefix, changes in flips.items():
        here = all_of(map(is_byte, leading, prefix)) if prefix else ~last[7] & last[6]  # as ASCII letters are
        if here is not ZERO:
            for place, values in changes.items():
                result[place] ^= here & ends_in(values)
    return result


def _flips(mapping: Mapping[str, str], relevant: str | None) -> tuple[_Flips, bool]:
    flips: _Flips = defaultdict(dict)
    resizes = False
    for source, target in mapping.items():
        if relevant is not None and source not in relevant and target not in relevant:
            continue
        old, new = source.encode(), target.encode()
        resizes |= len(old) != len(new)
        places = [] if new else [_REMOVAL]
        for i in range(max(len(old), len(new)) if new else 0):
            change = int.from_bytes(old[i : i + 1]) ^ int.from_bytes(new[i : i + 1])
            slot = min(2 * i, 2 * len(old) - 1)
            places += ((slot, bit) for bit in range(8) if change >> bit & 1)
        for place in places:
            flips[old[:-1]][place] = (*flips[old[:-1]].get(place, ()), old[-1] & 63)
    return flips, resizes
