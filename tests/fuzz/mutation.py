"""A seeded mutation fuzzer. COVAULT_FUZZ multiplies the number of rounds."""

import os
import random
import re

from covault import Error

EFFORT = float(os.environ.get("COVAULT_FUZZ", "1"))
BYTES = [
    b"\0",
    b"\xff",
    b"\n",
    b'"',
    b",",
    b"[",
    b"{",
    b"-",
    b"1e999",
    b"9" * 30,
    b"\xed\xa0\x80",
    b"\\ud800",
]
# Counts, lengths and doubles at their edges, in both orders of bytes.
_EDGES = "00 01 02 7f 80 ff ffff 7fff 00000000 00ffffff 7fffffff ffffffff 7ff0 7ff8 7fe0 43f0"
NUMBERS = [bytes.fromhex(edge)[::order] for edge in _EDGES.split() for order in (1, -1)]
_VALUES = r"""null [] {} true 0 -1 1.5 1e999 4294967296 "" "00" "t" "é" "\ud800" "\u0000" [null] [[]]
    "0001-01-01T00:00:00+23:59" "9999-12-31T23:59:59-23:59" "9999-12-31" "0001-01-01" """
JSON = [[value] for value in (*_VALUES.split(), "9" * 5000, "[" * 300)]
_OPERAND = re.compile(r"""-?[a-z0-9'"$]|NULL|TRUE""")


def json_tokens(text):
    """To be changed with the pieces in `JSON`. It also suits TOML."""
    return re.findall(r'"(?:[^"\\]|\\.)*"|[\w.+-]+|[^ ]', text)


def mutated(rng, sample, pieces):
    """Any sliceable sample, changed in a few places. `pieces` are slices to put in."""
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(sample) + 1), rng.randrange(len(sample) + 1)
        span = rng.choice([1, 1, 1, 2, 8])
        match rng.randrange(12):
            case 0:
                sample = sample[:at]
            case 1 | 2:
                sample = sample[:at] + sample[at + span :]
            case 3 | 4:
                sample = sample[:at] + rng.choice(pieces) + sample[at:]
            case 5 | 6 | 7:
                sample = sample[:at] + sample[other : other + span] + sample[at + span :]
            case _:
                piece = rng.choice(pieces)
                sample = sample[:at] + piece + sample[at + len(piece) :]
    return sample


def swapped(rng, tokens, pieces):
    """With other operands in a few places. That keeps the syntax, so it reaches the checks behind the parser."""
    is_key = [following in (":", ":=") for following in (*tokens[1:], "")]
    places = [at for at, token in enumerate(tokens) if _OPERAND.match(token) and not is_key[at]]
    operands = [tokens[at] for at in places] + [piece for (piece,) in pieces if _OPERAND.match(piece)]
    changes = {rng.choice(places): rng.choice(operands) for _ in range(rng.choice([1, 1, 2]))}
    return [changes.get(at, token) for at, token in enumerate(tokens)]


def fuzz(parse, samples, rounds, pieces=BYTES):
    """The changed inputs that `parse` took. It must take the samples, and raise nothing but an Error."""
    for sample in samples:
        parse(sample)
    rng, taken, refused, crashes = random.Random(1), [], 0, {}
    for _ in range(int(rounds * EFFORT)):
        change = rng.choice([mutated, swapped]) if isinstance(samples[0], list) else mutated
        if (given := change(rng, rng.choice(samples), pieces)) in samples:
            continue
        try:
            parse(given)
            taken.append(given)
        except Error as error:
            refused += bool(str(error))
        except Exception as error:
            crashes.setdefault(f"{type(error).__name__}: {str(error)[:15]}", (error, given))
    print(f"{refused + len(taken):,} inputs, of which {len(taken):,} were taken")
    if crashes:
        for error, given in crashes.values():
            error.add_note(f"on {' '.join(given) if isinstance(given, list) else given!r:.600}")
        raise ExceptionGroup("not a covault.Error", [error for error, _ in crashes.values()])
    assert refused
    return taken
