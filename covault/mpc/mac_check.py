"""The circuit that ends every task: it checks each segment's MAC, and hides what a failed check taints."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from covault_compiler.program.builder import Builder, Register
from covault_compiler.program.encoding import Image, allocate, encode, image
from covault_compiler.program.instructions import Apply, Operands, Port, Program
from covault_compiler.program.kernel import ZERO, Bit, Circuit
from covault_compiler.program.lanes import Lanes


class Checked(NamedTuple):
    """A task's program and then its MAC check, as one, so that they share their trips across the link."""

    code: bytes
    cells: int
    folds: list[int]  # where X*, T* and α of the segments go, if there are any
    reveals: list[Port]


def mac_check(segments: int, revealed: int) -> Image:
    """Loads X*, T* and α of each segment, 384 lanes apiece, then the bits to reveal.

    Reveals `ok` for each segment, then those bits, each ANDed with every `ok`.
    """
    return image(_program(segments, revealed))


@lru_cache(8)
def with_mac_check(code: bytes, cells: int, reveals: tuple[Port, ...], segments: int) -> Checked:
    """Adds `mac_check` to an image that has this code, these cells and these reveals, in cells after those."""
    program = _program(segments, sum(port.bits for port in reveals))
    own, room = allocate(program)
    addresses = {plane: cells + at for plane, at in own.items()}
    circuit, moves, lane = Circuit(), list[Apply](), 0
    copy, _ = circuit.kernel([circuit.input()])
    for lanes, at in ((port.lanes, at) for port in reveals if port.lanes for _, at in port.planes):
        ((_, target),), source = program.loads[1].planes, -1 - len(moves)
        addresses[source] = at
        reads, writes = (
            Operands.through(Lanes(lanes), (source,)),
            Operands.through(Lanes(lanes, lane), (target,)),
        )
        moves.append(Apply(copy, lanes, reads, writes))
        lane += lanes
    return Checked(
        code + encode([*moves, *program.instructions], addresses, cells + room),
        cells + room,
        [addresses[plane] for _, plane in program.loads[0].planes],
        [Port(p.lanes, tuple((i, addresses[plane]) for i, plane in p.planes)) for p in program.reveals],
    )


@lru_cache(64)
def _program(segments: int, revealed: int) -> Program:
    builder = Builder()
    folded, bits = builder.load(384 * segments, 1), builder.load(revealed, 1)
    if segments:
        step = builder.map(
            _passes, *(builder.take(folded, Lanes.strided(segments, i, 384)) for i in range(384))
        )
        oks = step[0]
        builder.reveal(oks)
        if revealed:
            (bits,) = builder.map(_both, bits, _all(builder, oks))
    builder.reveal(bits)
    return builder.finish()


def _all(builder: Builder, bits: Register) -> Register:
    while (half := bits.lanes // 2) > 0:
        low, high, odd = (Lanes(half), Lanes(half, half), Lanes(bits.lanes % 2, 2 * half))
        (paired,) = builder.map(_both, builder.take(bits, low), builder.take(bits, high))
        bits = builder.concat([paired, builder.take(bits, odd)])
    return bits


def _both(a: list[Bit], b: list[Bit]) -> list[list[Bit]]:
    return [[a[0] & b[0]]]


def _passes(*planes: list[Bit]) -> list[list[Bit]]:
    bits = [plane[0] for plane in planes]
    data, tag, product = bits[:128], bits[128:256], _karatsuba(bits[:128], bits[256:])
    for i in range(len(product) - 1, len(data) - 1, -1):
        for term in (0, 1, 2, 7):
            product[i - 128 + term] ^= product[i]
    same = [~(a ^ b) for a, b in zip(product[:128], tag, strict=True)]
    while len(same) > 1:  # a tree, as `malicious` pays a round trip for each level
        same = [a & b for a, b in zip(same[::2], same[1::2], strict=True)]
    return [same]


def _karatsuba(a: Sequence[Bit], b: Sequence[Bit]) -> list[Bit]:
    """The product of two polynomials with 2^k terms, in 3^k gates."""
    half = len(a) // 2
    if not half:
        return [a[0] & b[0]]
    low, high = _karatsuba(a[:half], b[:half]), _karatsuba(a[half:], b[half:])
    cross = _karatsuba(*([x[i] ^ x[half + i] for i in range(half)] for x in (a, b)))
    product = [*low, ZERO, *high]
    for i, (x, y, z) in enumerate(zip(low, high, cross, strict=True)):
        product[half + i] ^= x ^ y ^ z
    return product
