"""Selection and decoding. Words are lists of bits, least significant first; missing high bits are zero."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import compress, zip_longest
from operator import and_, or_, xor

from covault_compiler.circuits.prefix import style_of, tree
from covault_compiler.errors import SqlError
from covault_compiler.program.kernel import ONE, ZERO, Bit

MAX_TABLE_BITS = 3_000_000
Word = Sequence[Bit]


def word(value: int, width: int) -> list[Bit]:
    """A constant, in two's complement if it is negative."""
    return [ONE if digit == "1" else ZERO for digit in f"{value & (1 << width) - 1 | 1 << width:b}"[:0:-1]]


def resize(a: Word, width: int) -> list[Bit]:
    """The word, cut or padded with zeros to this width."""
    return [*a[:width], *[ZERO] * (width - len(a))]


def pairs(a: Word, b: Word) -> Iterable[tuple[Bit, Bit]]:
    """The bits of two words side by side, with zeros after the shorter one."""
    return zip_longest(a, b, fillvalue=ZERO)


def all_of(bits: Iterable[Bit]) -> Bit:
    """n - 1 gates. A tree has fewer layers, but chains that begin alike share more gates."""
    listed = list(bits)
    if not style_of(listed):
        return reduce(and_, listed, ONE)
    return tree(and_, [bit for bit in listed if bit.literal != 1])


def any_of(bits: Iterable[Bit]) -> Bit:
    """The OR of the bits, at one gate for each after the first."""
    listed = list(bits)
    if not style_of(listed):
        return reduce(or_, listed, ZERO)
    return tree(or_, [bit for bit in listed if bit.literal])


def parity(bits: Iterable[Bit]) -> Bit:
    """Free, and the same as `any_of` where at most one bit is set."""
    return reduce(xor, bits, ZERO)


def invert(a: Word) -> list[Bit]:
    """Each bit flipped, which is free."""
    return [~x for x in a]


def xor_words(a: Word, b: Word) -> list[Bit]:
    """The bitwise XOR, which is free."""
    return [x ^ y for x, y in pairs(a, b)]


def mask(keep: Bit, a: Word) -> list[Bit]:
    """The word if `keep` is set, and otherwise zeros."""
    return [keep & x for x in a]


def choose(condition: Bit, yes: Bit, no: Bit) -> Bit:
    """`yes` if the condition is set, and otherwise `no`, in one gate."""
    if condition.literal < 2:
        return yes if condition.literal else no
    return condition.select(yes, no)


def mux(condition: Bit, yes: Word, no: Word) -> list[Bit]:
    """One gate a bit."""
    if condition.literal < 2:
        return resize(yes if condition.literal else no, max(len(yes), len(no)))
    return [condition.select(x, y) for x, y in pairs(yes, no)]


def swap_if(condition: Bit, a: Word, b: Word) -> tuple[list[Bit], list[Bit]]:
    """One gate a bit. Each bit is finished before the next, so that few wires are live at once."""
    swapped = [(x ^ (change := condition & (x ^ y)), y ^ change) for x, y in pairs(a, b)]
    return [x for x, _ in swapped], [y for _, y in swapped]


def one_hot(a: Word, count: int | None = None, enable: Bit = ONE) -> list[Bit]:
    """Bit i is `enable` and a == i, for each i below `count`. Needs a < count if enabled. count - 1 gates."""
    count = 1 << len(a) if count is None else count
    flags = [enable]
    for position in reversed(range(len(a))):
        needed = -(-count >> position)
        split: list[Bit] = []
        for flag in flags:
            if len(split) + 1 == needed:
                split.append(flag)
            else:
                upper = flag & a[position]
                split += (flag ^ upper, upper)
        flags = split
    return resize(flags, count)


def encode(flags: Word, values: Sequence[int], width: int) -> list[Bit]:
    """The constant under the one flag that is set, or zero. Free."""
    if len(values) * width > MAX_TABLE_BITS:
        raise SqlError(f"A list of {len(values):,} values of {width:,} bits exceeds {MAX_TABLE_BITS:,} bits.")
    result = [ZERO] * width
    # The output bits share the few combinations of five flags, which saves a third of the XORs.
    for start in range(0, len(flags), 5):
        few, constants = zip(
            *zip(flags[start : start + 5], values[start : start + 5], strict=True), strict=True
        )
        columns = zip(*([v >> i & 1 for i in range(width)] for v in constants), strict=True)
        sums: dict[tuple[int, ...], Bit] = {}
        for i, column in enumerate(columns):
            if column not in sums:
                sums[column] = parity(compress(few, column))
            result[i] ^= sums[column]
    return result


def shift_left(a: Word, amount: Word, width: int, unit: int = 1) -> list[Bit]:
    """The low `width` bits of a << amount * unit."""
    result = list(a[:width])
    for i, bit in enumerate(amount):
        result = mux(bit, ([ZERO] * min(unit << i, width) + result)[:width], result)
    return resize(result, width)


def shift_right(a: Word, amount: Word) -> list[Bit]:
    """Shifts by a secret amount, with one layer of selection for each bit of it."""
    result = list(a)
    for i in reversed(range(len(amount))):
        result = mux(amount[i], result[1 << i :], result)
    return result


def normalize(a: Word) -> tuple[list[Bit], list[Bit]]:
    """Shifts left until the top bit is set; also gives the distance, which is arbitrary for zero."""
    result, distance = list(a), []
    for i in reversed(range(max(len(a) - 1, 0).bit_length())):
        step = 1 << i
        empty = ~any_of(result[-step:])
        result = mux(empty, [ZERO] * step + result[:-step], result)
        distance.append(empty)
    return result, distance[::-1]
