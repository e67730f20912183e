"""Unsigned arithmetic on words. Adders and comparators take one gate a bit (Kolesnikov, Sadeghi, Schneider).

Those are chains, with a layer for each gate. In a circuit of another `Style` their carries come from `prefix`.
"""

from collections.abc import Iterable
from itertools import chain, islice, repeat, zip_longest
from operator import attrgetter

from covault_compiler.circuits import prefix
from covault_compiler.circuits.logic import Word, any_of, invert, mux, pairs, resize, xor_words
from covault_compiler.program.kernel import ONE, ZERO, Bit

_UNLESS_ZERO = attrgetter("literal")


def equal(a: Word, b: Word) -> Bit:
    """w - 1 gates."""
    return ~any_of(xor_words(a, b))


def less(a: Word, b: Word, or_equal: Bit = ZERO) -> Bit:
    """w gates."""
    if prefix.style_of(chain(a, b)):
        return prefix.last_carry(((~x, y) for x, y in pairs(a, b)), or_equal)
    result = or_equal
    for x, y in pairs(a, b):
        result = (x ^ y).select(y, result)  # a swap reads x ^ y too, and the engine then hashes it once
    return result


def full_add(a: Bit, b: Bit, c: Bit) -> tuple[Bit, Bit]:
    """Sum and carry, in one gate; in none if two inputs are constants."""
    if a.literal < 2:
        a, c = c, a
    if b.literal < 2:
        b, c = c, b
    if c.literal < 2:
        return (~(a ^ b), a | b) if c.literal else (a ^ b, a & b)
    return a.plus(b, c)


def add(a: Word, b: Word, width: int | None = None, carry: Bit = ZERO) -> list[Bit]:
    """The sum in `width` bits: by default, enough for the last carry. width - 1 gates."""
    width = max(len(a), len(b)) + 1 if width is None else width
    addends = list(zip(resize(a, width), resize(b, width), strict=True))
    if style := prefix.style_of(chain(a, b)):
        return prefix.add(addends, carry, style)
    result = []
    for x, y in addends:
        digit, carry = full_add(x, y, carry)
        result.append(digit)
    return result


def subtract(a: Word, b: Word) -> tuple[list[Bit], Bit]:
    """The difference modulo 2**w, and whether a < b. w gates."""
    width = max(len(a), len(b))
    *difference, carry = add(a, invert(resize(b, width)), width + 1, ONE)
    return difference, ~carry


def negate_if(condition: Bit, a: Word) -> list[Bit]:
    """Two's complement, in the same width. w - 1 gates."""
    return add([x ^ condition for x in a], [], len(a), condition)


def sum_columns(columns: Iterable[Word], width: int) -> list[Bit]:
    """Carry-save sum modulo 2**width, where each bit of column i weighs 2**i. About one gate an input bit."""
    heaps = [[*filter(_UNLESS_ZERO, column)] for column in islice(chain(columns, repeat(())), width)]
    if prefix.style_of(chain.from_iterable(heaps)):
        while any(len(heap) > 2 for heap in heaps):
            heaps = _halved(heaps)
        padded = [resize(heap, 2) for heap in heaps]
        return add([x for x, _ in padded], [y for _, y in padded], width)
    result: list[Bit] = []
    carries: list[Bit] = []
    for heap in heaps:
        digit, carries = _count([*heap, *filter(_UNLESS_ZERO, carries)])
        result.append(digit)
    return result


def _count(heap: Word) -> tuple[Bit, list[Bit]]:
    """The parity of some bits, and a carry for each two of them. It takes one layer, as digits need no AND."""
    bits = iter((*heap, ZERO))
    digit, carries = next(bits), []
    for x, y in zip(bits, bits, strict=False):
        digit, carry = full_add(digit, x, y)
        carries.append(carry)
    return digit, carries


def _halved(heaps: list[list[Bit]]) -> list[list[Bit]]:
    """The same sum in heaps of about half the height, in one layer. Half adders go only where needed (Dadda)."""
    height, lower, carries = 1 + max(map(len, heaps)) // 2, [], list[Bit]()
    for heap in heaps:
        spare = int(len(heap) % 2 == 0 and 2 + len(carries) <= height)
        digit, made = _count(heap[spare:])
        lower.append([*filter(_UNLESS_ZERO, (*heap[:spare], digit, *carries))])
        carries = made
    return lower


def sum_words(words: Iterable[Word], width: int) -> list[Bit]:
    """The sum of any number of words, modulo 2**width."""
    return sum_columns(zip_longest(*words, fillvalue=ZERO), width)


def multiply(a: Word, b: Word, width: int | None = None) -> list[Bit]:
    """About 2 len(a) len(b) gates, and half that for a square."""
    width = len(a) + len(b) if width is None else width
    return sum_columns(partial_products(a, b, width), width)


def partial_products(a: Word, b: Word, width: int) -> list[list[Bit]]:
    """The bits that add up to `a * b`, by column. A square needs only half as many."""
    columns: list[list[Bit]] = [[] for _ in range(width + 1)]
    square = [x.literal for x in a] == [y.literal for y in b]
    for i, x in enumerate(a[:width]):
        if x.literal:
            for j in range(i if square else 0, min(len(b), width - i)):
                columns[i + j + (square and i != j)].append(x & b[j])
    return columns[:width]


def divide(a: Word, b: Word, width: int | None = None) -> tuple[list[Bit], list[Bit]]:
    """Quotient and remainder, arbitrary if b is zero. The quotient must fit `width` bits.

    Non-restoring division: one gate for each pair of a quotient bit and a divisor bit.
    """
    width = len(a) if width is None else min(width, len(a))
    size = len(b)
    quotient: list[Bit] = []
    remainder = resize(a[width:], size)
    # While the remainder is much shorter than b, restoring steps on the short words are cheaper.
    used = min(len(a) - width, size)
    while len(quotient) < width and 2 * used + 2 < size:
        used += 1
        short = [a[width - 1 - len(quotient)], *remainder[: used - 1]]
        difference, borrow = subtract(short, b[:used])
        quotient.append(~borrow & ~any_of(reversed(b[used:])))
        remainder = resize(mux(quotient[-1], difference, short), size)
    fits = ONE
    for i in reversed(range(width - len(quotient))):
        *remainder, negative = add([a[i], *remainder], [x ^ fits for x in (*b, ZERO)], size + 1, fits)
        fits = ~negative
        quotient.append(fits)
    return quotient[::-1], add(remainder, [~fits & x for x in b], size)


def square_root(a: Word) -> tuple[list[Bit], list[Bit]]:
    """The floor of the root, and what is left over. About w**2 / 4 gates."""
    digits = resize(a, len(a) + len(a) % 2)
    root: list[Bit] = []
    remainder: list[Bit] = []
    for i in reversed(range(0, len(digits), 2)):
        remainder = [*digits[i : i + 2], *remainder]
        difference, borrow = subtract(remainder, [ONE, ZERO, *root])
        root.insert(0, ~borrow)
        remainder = mux(borrow, remainder, difference)[: len(root) + 1]
    return root, remainder
