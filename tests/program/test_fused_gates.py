"""`select` and `plus` take short cuts, which must leave the very circuit that the plain gates would."""

import random

from covault_compiler.program.kernel import ONE, ZERO, Circuit


def _select(condition, yes, no):
    return [no ^ (condition & (yes ^ no))]


def _plus(a, b, carry):
    differs = a ^ carry
    return [differs ^ b, *_select(differs, b, carry)]


def _traced(seed, select, plus):
    """So few wires that operands often are constant, equal or made of each other."""
    generator, circuit = random.Random(seed), Circuit()
    bits = [ZERO, ONE, *circuit.inputs(3)]
    for _ in range(12):
        a, b, c = (~bit if generator.random() < 0.3 else bit for bit in generator.choices(bits, k=3))
        related = generator.choice([a, b ^ c, a ^ c, a & (b ^ c), (a ^ c) & (b ^ c)])
        operands = generator.choice([(related, b, c), (a, related, c), (a, b, related)])
        bits += generator.choice([select, plus])(*operands)
    return [bit.literal for bit in bits], list(circuit.wires.items())


def test_they_make_the_same_wires():
    for seed in range(1000):
        fused = _traced(seed, lambda c, yes, no: [c.select(yes, no)], lambda a, b, c: a.plus(b, c))
        assert fused == _traced(seed, _select, _plus)
