"""The engine follows lane patterns as the compiler means them, and refuses what would leave its memory."""

import random
from array import array

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covault import _native
from covault_compiler.program.encoding import encode
from covault_compiler.program.instructions import Apply, Operands
from covault_compiler.program.kernel import ZERO, Circuit
from covault_compiler.program.lanes import Lanes
from tests.engine.example import run_on_bytes


def gather(view, cells):
    circuit = Circuit()
    kernel, _ = circuit.kernel([circuit.input()])
    step = Apply(
        kernel, view.length, Operands.through(view, (2,)), Operands.through(Lanes(view.length), (3,))
    )
    return encode([step], {2: view.length, 3: 0}, view.length + cells)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.integers(1, 4000),
    st.lists(
        st.tuples(st.integers(1, 9) | st.sampled_from([64, 512, 700]), st.integers(-20, 20)),
        min_size=1,
        max_size=4,
    ),
)
def test_patterns_and_their_exact_bounds(length, axes):
    offsets = list(Lanes(length, 0, tuple(axes)).positions())
    view, cells = Lanes(length, -min(offsets), tuple(axes)), max(offsets) - min(offsets) + 1
    memory = np.random.default_rng(1).integers(0, 2, length + cells, np.uint8)
    expected = memory[length:][list(view.positions())]
    run_on_bytes(gather(view, cells), memory)
    assert (memory[:length] == expected).all()
    with pytest.raises(ValueError, match="leaves memory"):
        _native.Program(gather(view, cells - 1))
    if view.start:
        with pytest.raises(ValueError, match="leaves memory"):
            _native.Program(gather(view._replace(start=view.start - 1), cells))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.randoms(use_true_random=True), st.sampled_from([1, 40, 1100]), st.booleans())
def test_a_wide_kernel_reads_every_plane_before_it_overwrites_it(generator, lanes, in_place):
    circuit, width = Circuit(), 60
    memory = np.random.default_rng(lanes).integers(0, 2, (2 * width, lanes), np.uint8)
    wires = [(ZERO, np.zeros(lanes, np.uint8)), *((circuit.input(), row.copy()) for row in memory[:width])]
    for _ in range(generator.randrange(200)):
        (a, x), (b, y) = generator.choices(wires, k=2)
        wires.append(generator.choice([(a ^ b, x ^ y), (a & b, x & y), (~a, 1 - x)]))
    outputs, expected = zip(*generator.choices(wires, k=width), strict=True)
    kernel, read = circuit.kernel(outputs)
    written = range(width) if in_place else range(width, 2 * width)
    step = Apply(
        kernel, lanes, *(Operands.through(Lanes(lanes), tuple(planes)) for planes in (read, written))
    )
    code = encode([step], {plane: plane * lanes for plane in range(2 * width)}, memory.size)
    run_on_bytes(code, memory)
    assert (memory[written] == expected).all()


def test_damaged_programs_raise():
    generator, words = random.Random(3), array("I", gather(Lanes(40, 0, ((4, 1), (0, 8))), 80))
    refused = 0
    for _ in range(3000):
        damaged = array("I", words)
        damaged[generator.randrange(len(words))] = generator.choice([0, 1, 2, 5, 200, 2**31, 2**32 - 1])
        try:
            run_on_bytes(damaged.tobytes()[: generator.choice([None, None, -3])], np.zeros(120, np.uint8))
        except ValueError:
            refused += 1
    assert 1500 < refused < 3000


def test_buffers_of_the_wrong_size_raise():
    blocks = np.zeros((128, 2), np.uint64)
    for call in (
        lambda: _native.fold(blocks, blocks[:2]),
        lambda: _native.dot(blocks[:3], blocks[:2]),
        lambda: _native.place_labels(blocks, np.array([1, 0, 128]), blocks),
        lambda: _native.xor_labels(blocks, np.array([0, -1, 2]), blocks),
        lambda: _native.flip_labels(blocks, bytes(15), blocks[:1]),
        lambda: _native.add_chosen(blocks, blocks[:2], blocks[:64]),
        lambda: _native.flip_words(blocks, blocks[:1], blocks[:1]),
        lambda: _native.offer_triples(blocks[:2], blocks[:1], blocks, blocks, 0, blocks, blocks),
        lambda: _native.Receiver(blocks[:1], blocks),
        lambda: _native.Receiver(blocks[:2], bytes(4096)),
        lambda: _native.Execution(_native.Program(gather(Lanes(100), 100)), blocks, blocks[:1], None),
    ):
        with pytest.raises(ValueError, match=r"size|fit|leave|small"):
            call()
