"""The bit-sliced runner moves lanes as the compiler means them, by every route and on every vector path."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from covault import _native
from covault_compiler.program.encoding import encode
from covault_compiler.program.instructions import Apply, Operands
from covault_compiler.program.kernel import Circuit
from covault_compiler.program.lanes import Lanes
from tests.engine.example import run_on_bytes


@pytest.fixture(params=_native.paths())
def path(request):
    _native.use_path(request.param)
    yield
    _native.use_path(_native.paths()[0])


def positions(view):
    index, found = np.arange(view.length), view.start
    if not view.axes:
        return np.array(view.table)
    for size, stride in view.axes[:-1]:
        index, digit = np.divmod(index, size)
        found = found + digit * stride
    return found + index * view.axes[-1][1]


def patterns(length):
    """Each pattern, and whether its positions differ, so that it can be written."""
    for run in (1, 2, 3, 4, 8, 16, 32, 64, 100, 256, 512, 1024, 4096, 8192):
        for ratio in (1, 2, 3, 4, 32, -2):
            yield Lanes(length, 0, ((run, 1), (0, ratio * run))), True
        yield Lanes.strided(length, 0, run % 67), True
        yield Lanes.repeated(length, 0, run), False
        yield Lanes.runs(length, 0, run, 0), False
        yield Lanes(length, 0, ((run, 0), (2, 1), (0, 0))), False
    yield Lanes.strided(length, 0, -1), True
    yield Lanes.strided(length, 0, 0), False
    yield Lanes.listed(np.random.default_rng(1).permutation(length).tolist()), True


@pytest.mark.parametrize("length", [1, 63, 513, 4096, 8777])
def test_every_route_reads_and_writes_its_lanes_and_no_others(path, length):
    circuit, generator = Circuit(), np.random.default_rng(length)
    mover, _ = circuit.kernel([circuit.input()])
    for view, writable in patterns(length):
        view = view._replace(start=-int(positions(view).min()))
        at, other = int(generator.choice([0, 8, 32, 37, 63])), positions(view).max() + 70
        before = generator.integers(0, 2, other + length + 9, np.uint8)
        operands = [Operands.through(view, (2,)), Operands.through(Lanes(length), (3,))]
        cells = [at + positions(view), other + np.arange(length)]
        for source, target in [(0, 1), (1, 0)][: 1 + writable]:
            step = Apply(mover, length, operands[source], operands[target])
            after, expected = before.copy(), before.copy()
            run_on_bytes(encode([step], {2: at, 3: int(other)}, len(before)), after)
            expected[cells[target]] = before[cells[source]]
            assert (after == expected).all(), view.axes


def test_bits_are_copied_between_any_offsets(path):
    generator = np.random.default_rng(2)
    for count in (0, 1, 64, 65, 511, 512, 577, 5000, 32768, 33000, 70001):
        for start, to in ((0, 0), (8, 64), (3, 0), (0, 61), (69, 131)):
            source, target = (
                generator.integers(0, 2, (n + count + 63) // 64 * 64, np.uint8) for n in (start, to)
            )
            packed = [np.packbits(bits, bitorder="little") for bits in (source, target)]
            _native.copy_bits(packed[0], np.array([start, to, count]), packed[1])
            target[to : to + count] = source[start : start + count]
            assert (np.unpackbits(packed[1], bitorder="little") == target).all()


def test_a_stream_is_aes_in_counter_mode(path):
    key, made = bytes(range(16)), bytearray(b"\1" * 1003)
    _native.add_stream(key, 7, made)
    counters = b"".join(n.to_bytes(8, "little") + (7).to_bytes(8, "little") for n in range(63))
    stream = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters)
    assert made == bytes(byte ^ 1 for byte in stream[:1003])


def product(a, b):
    """In GF(2^64)."""
    total = 0
    for bit in range(64):
        total ^= a * (b >> bit & 1)
        a = a << 1 ^ (a >> 63) * (1 << 64 | 0x1B)
    return total


@pytest.mark.parametrize("count", [1, 8, 45])
def test_tags_and_hashes_of_words_are_sums_of_products(path, count):
    words, sums, (factor, *_) = np.random.default_rng(3).integers(0, 2**64, (3, count), np.uint64)
    expected = [
        total ^ product(word, int(factor)) for total, word in zip(sums.tolist(), words.tolist(), strict=True)
    ]
    _native.add_multiple(sums, words, int(factor))
    assert sums.tolist() == expected
    assert _native.hash_words(bytes(16), words ^ sums, sums) == _native.hash_words(bytes(16), words, None)
    for nonce, hashed in enumerate(_native.hash_words(bytes(16), words, None)):
        weights = np.zeros(count, np.uint64)
        _native.add_stream(bytes(16), nonce, weights)
        for word, weight in zip(words.tolist(), weights.tolist(), strict=True):
            hashed ^= product(word, weight)
        assert hashed == 0


def test_the_network_sorts_columns_of_any_length_and_reports_ties(path):
    generator = np.random.default_rng(4)
    for rows in (*range(140), 511, 512, 513, 1025, 4999, 20_001):
        work = generator.integers(0, 2**63, (3, rows // 8 * 8 + 16), np.uint64)
        expected = work[:, np.argsort(work[0, :rows])]
        assert _native.sort_columns(work, 3, rows) and (work[:, :rows] == expected).all()
        if rows > 1:
            work[0, 0] = work[0, rows // 2] if rows % 2 else 2**63 - 1
            assert not _native.sort_columns(work, 3, rows)


def test_buffers_that_do_not_fit_raise():
    log, keys, words = np.zeros((6, 512), np.uint64), bytes(32), np.zeros(16, np.uint64)
    check = _native.GateCheck(keys, [0, 0], log, 10, 7151, [0, 1])
    for call in (
        lambda: _native.copy_bits(words, np.array([1, 0, 1024]), words),
        lambda: _native.multiply_logged(keys, log, 0, 4000),
        lambda: _native.make_triples(keys, 0, words),
        lambda: _native.GateCheck(keys, [0, 0], log, 10, 65537, [0]),
        lambda: _native.GateCheck(keys, [0, 0], log, 894, 7151, [0]),
        lambda: _native.GateCheck(keys, [0, 0], log, 10, 7151, [7151]),
        lambda: check.announce(2048, bytearray(512)),
        lambda: check.absorb(0, bytes(256), bytes(256), bytes(256)),
        lambda: _native.sort_columns(words, 1, 9),
        lambda: _native.widen_words(bytes(17), words),
    ):
        with pytest.raises(ValueError, match=r"size|fit|leave|small|whole|great"):
            call()
