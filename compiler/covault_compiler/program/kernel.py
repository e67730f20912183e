"""Kernels: Boolean circuits of XOR and AND, traced from ordinary Python.

A *literal* is twice a wire's number, plus one if it is negated. Wire 0 is the constant 0, the inputs
follow, then one wire for each gate. A gate is a pair of literals: AND if they ascend, XOR if they descend.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from covault_compiler.errors import SqlError

MAX_WIRES = 3_000_000  # in one lane's circuit, free gates included
MAX_TRACED = 20_000_000  # in all the circuits of one plan
_CHECK_EVERY = 1 << 12
_RADIX = 0x9E3779B  # a gate is traced as one integer, a * _RADIX + b; an odd radix spreads their hashes
_WIRE = (1 << 30) - 2  # masks off a literal's negation; quicker than -2, which is negative

_wires_left = ContextVar("wires_left", default=float("inf"))


@contextmanager
def limited_tracing(wires: float | None = None) -> Iterator[None]:
    """Bounds the time and memory that a plan of many large circuits takes."""
    token = _wires_left.set(wires or MAX_TRACED)
    try:
        yield
    finally:
        _wires_left.reset(token)


def require_traceable(wires: int) -> None:
    """Refuses the query if tracing so many more wires would pass its limit."""
    if wires > _wires_left.get():
        raise SqlError(f"Compiling this query takes more than {MAX_TRACED:,} wires. Split it into several.")


def charge(wires: int) -> None:
    """Counts work that takes about as long as tracing so many wires."""
    require_traceable(wires)
    _wires_left.set(_wires_left.get() - wires)


class Style(IntEnum):
    """How a circuit trades gates for layers of AND gates. All styles compute the same."""

    CHAIN = 0  # the fewest gates
    TREE = 1
    FLAT = 2  # the fewest layers


class Bit:
    """One wire of a circuit. `^` and `~` are free; `&` and `|` cost a gate unless they fold away.

    Tracing is most of the time that a plan takes, so these methods make as few calls as they can.
    """

    __slots__ = ("circuit", "literal")
    circuit: Circuit
    literal: int

    def __invert__(self) -> Bit:
        literal = self.literal
        if literal < 2:
            return ZERO if literal else ONE
        bit = Bit()
        bit.circuit = self.circuit
        bit.literal = literal ^ 1
        return bit

    def __xor__(self, other: Bit) -> Bit:
        a, b = self.literal, other.literal
        if a < b:
            a, b, self = b, a, other
        if b < 2:
            return ~self if b else self
        if (differ := a ^ b) < 2:
            return ONE if differ else ZERO
        bit = Bit()
        bit.circuit = circuit = self.circuit
        literal = circuit.wires[(a & _WIRE) * _RADIX + (b & _WIRE)]
        bit.literal = literal + 1 if differ & 1 else literal
        return bit

    def __and__(self, other: Bit) -> Bit:
        a, b = self.literal, other.literal
        if a < b:
            a, b, self = b, a, other
        if b == 1 or a == b:
            return self
        if b == 0 or a ^ b == 1:
            return ZERO
        bit = Bit()
        bit.circuit = circuit = self.circuit
        bit.literal = circuit.wires[b * _RADIX + a]
        return bit

    def __or__(self, other: Bit) -> Bit:
        a, b = self.literal, other.literal
        if a < b:
            a, b, self = b, a, other
        if b == 0 or a == b:
            return self
        if b == 1 or a ^ b == 1:
            return ONE
        bit = Bit()
        bit.circuit = circuit = self.circuit
        bit.literal = circuit.wires[(b ^ 1) * _RADIX + (a ^ 1)] + 1
        return bit

    def select(self, yes: Bit, no: Bit) -> Bit:
        """`no ^ (self & (yes ^ no))`. Most gates come in this form, so it makes no `Bit` for the inner two."""
        c, y, n = self.literal, yes.literal, no.literal
        if not n:
            return self & yes
        if c < 2 or y < 2 or n < 2 or (differ := y ^ n) < 2:
            return no ^ (self & (yes ^ no))
        bit = Bit()
        bit.circuit = circuit = self.circuit
        wires, y, wire = circuit.wires, y & _WIRE, n & _WIRE
        x = wires[y * _RADIX + wire if y > wire else wire * _RADIX + y] + (differ & 1)
        if x ^ c < 2 or (x := wires[c * _RADIX + x if c < x else x * _RADIX + c]) == wire:
            return no ^ (self & (yes ^ no))
        bit.literal = wires[x * _RADIX + wire if x > wire else wire * _RADIX + x] + (n & 1)
        return bit

    def plus(self, other: Bit, carry: Bit) -> tuple[Bit, Bit]:
        """A full adder's sum and carry, as its last lines say. The others trace the same five gates, but sooner."""
        a, b, c = self.literal, other.literal, carry.literal
        p, q, r = a & _WIRE, b & _WIRE, c & _WIRE
        if p and q and r and p != r != q:
            circuit = self.circuit
            wires = circuit.wires
            x = wires[p * _RADIX + r if p > r else r * _RADIX + p]
            if x != q:
                digit = wires[x * _RADIX + q if x > q else q * _RADIX + x]
                y = wires[q * _RADIX + r if q > r else r * _RADIX + q]
                if x != y:
                    if c != r:
                        a, b = a ^ 1, b ^ 1
                    if a & 1:
                        x += 1
                    if b & 1:
                        y += 1
                    if (x := wires[x * _RADIX + y if x < y else y * _RADIX + x]) != r:
                        x = wires[x * _RADIX + r if x > r else r * _RADIX + x]
                        low, high = Bit(), Bit()
                        low.circuit = high.circuit = circuit
                        low.literal = digit + 1 if (a ^ b ^ c) & 1 else digit
                        high.literal = x if c == r else x + 1
                        return low, high
        differs = self ^ carry
        return differs ^ other, differs.select(other, carry)

    def __bool__(self) -> bool:
        raise TypeError("a wire has no value at compile time; compare it with `is ZERO` or `is ONE`")


def _bit(circuit: Circuit, literal: int) -> Bit:
    bit = Bit()
    bit.circuit, bit.literal = circuit, literal
    return bit


class Circuit:
    """Collects gates, and shares equal ones."""

    __slots__ = ("style", "wires")

    def __init__(self, style: Style = Style.CHAIN) -> None:
        self.style = style
        # In order, the literal of each gate; the constant and inputs are negative keys. Asking adds a gate.
        self.wires = defaultdict(
            chain.from_iterable(map(_literals, count(0, _CHECK_EVERY))).__next__, {-1: 0}
        )

    @property
    def size(self) -> int:
        """Its wires so far."""
        return len(self.wires)

    def input(self) -> Bit:
        """A new input wire."""
        return _bit(self, self.wires[~len(self.wires)])

    def inputs(self, number: int) -> list[Bit]:
        """So many new input wires."""
        wires, bits = self.wires, []
        for key in range(~len(wires), ~len(wires) - number, -1):
            bit = Bit()
            bit.circuit = self
            bit.literal = wires[key]
            bits.append(bit)
        return bits

    def kernel(self, outputs: Sequence[Bit]) -> tuple[Kernel, tuple[int, ...]]:
        """The gates that `outputs` need, and which inputs they read, numbered in order of creation."""
        literals = [bit.literal for bit in outputs if bit.circuit is self or bit.literal < 2]
        if len(literals) < len(outputs):
            raise ValueError("an output belongs to another circuit")
        gates, wires = (
            np.maximum(np.fromiter(self.wires, np.int64, self.size), 0),
            np.empty((self.size, 2), np.int64),
        )
        np.divmod(gates, _RADIX, out=(wires[:, 0], wires[:, 1]))
        return _extract(wires, literals)


def _literals(traced: int) -> range:
    """For the next wires of a circuit that has so many, if it may have more."""
    if traced >= MAX_WIRES:
        raise SqlError(f"The expressions of this query need more than {MAX_WIRES:,} wires for one row.")
    if traced:
        charge(_CHECK_EVERY)
    return range(2 * traced or 2, 2 * (traced + _CHECK_EVERY), 2)


ZERO, ONE = _bit(Circuit(), 0), _bit(Circuit(), 1)


def constant(value: int) -> Bit:
    """The public bit 0 or 1. Gates that read it fold away."""
    return ONE if value else ZERO


@dataclass(frozen=True, eq=False)
class Kernel:
    """A finished circuit for one lane, which an instruction runs in many."""

    inputs: int
    gates: array[int]  # two literals each
    outputs: tuple[int, ...]
    and_gates: int
    _parts: dict[tuple[int, ...], tuple[Kernel, tuple[int, ...]]] = field(default_factory=dict, repr=False)

    def part(self, outputs: tuple[int, ...]) -> tuple[Kernel, tuple[int, ...]]:
        """The kernel for only these outputs, and the inputs that it still reads."""
        if len(outputs) == len(self.outputs):
            return self, tuple(range(self.inputs))
        if outputs not in self._parts:
            wires = np.concatenate([np.zeros(2 + 2 * self.inputs, np.int64), self.gates]).reshape(-1, 2)
            self._parts[outputs] = _extract(wires, [self.outputs[i] for i in outputs])
        return self._parts[outputs]

    @cached_property
    def and_depth(self) -> int:
        """The most AND gates on any path from an input to an output."""
        depths = [0] * (1 + self.inputs)
        wires = iter((np.frombuffer(self.gates, np.uint32) >> 1).tolist())
        for a, b in zip(wires, wires, strict=True):
            left, right = depths[a], depths[b]
            if left < right:  # `max` would double the time
                left = right
            depths.append(left + 1 if a < b else left)
        return max((depths[literal >> 1] for literal in self.outputs), default=0)

    @cached_property
    def encoded(self) -> array[int]:
        """The words that the engine parses."""
        header = array("I", (self.inputs, len(self.gates) // 2, len(self.outputs)))
        return header + self.gates + array("I", self.outputs)


def _extract(wires: NDArray[np.int64], outputs: list[int]) -> tuple[Kernel, tuple[int, ...]]:
    """`wires` has the literals of each gate, and zeros for the constant and for inputs."""
    results, is_gate, operands = np.array(outputs, np.int64), wires[:, 0] > 0, wires >> 1
    live = _needed(operands, results >> 1)
    inputs, kept = (~is_gate).nonzero()[0][1:], (is_gate & live).nonzero()[0]
    read = live[inputs].nonzero()[0]
    renamed = np.zeros(len(wires), np.int64)
    renamed[np.concatenate([inputs[read], kept])] = np.arange(2, 2 + 2 * (len(read) + len(kept)), 2)
    old = wires.take(kept, 0)
    gates, is_and = (renamed.take(old >> 1) | old & 1).astype(np.uint32), old[:, 0] < old[:, 1]
    if len(turned := ((gates[:, 0] < gates[:, 1]) != is_and).nonzero()[0]):
        gates[turned] = gates[turned, ::-1]
    results = renamed[results >> 1] | results & 1
    kernel = Kernel(
        len(read), array("I", gates.tobytes()), tuple(results.tolist()), int(np.count_nonzero(is_and))
    )
    return kernel, tuple(read.tolist())


def _needed(operands: NDArray[np.int64], outputs: NDArray[np.int64]) -> NDArray[np.bool]:
    """Most wires are, so it visits only those that nothing reads, and those that only they read."""
    counts = np.bincount(np.concatenate([operands.ravel(), outputs]), minlength=len(operands))
    unread = (counts == 0).nonzero()[0].tolist()
    readers, sources = counts.data, operands.ravel().data
    for wire in unread:
        for source in (sources[2 * wire], sources[2 * wire + 1]):
            readers[source] -= 1
            if source and not readers[source]:
                unread.append(source)
    return counts > 0
