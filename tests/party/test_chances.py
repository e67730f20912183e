"""A cheater who hides failed checks of triples gets only so many tries against small buckets."""

from itertools import groupby

import pytest

from covault import PartyUnavailable
from covault.messages.roles import HOLDERS
from covault.mpc.malicious import triples
from tests.support.parties import Scripted, new_class, total

A, B = HOLDERS
ROWS = [1] * 6000
PATCH = """
from covault.party.jobs import executor
from covault.mpc.malicious import triples
executor.CHANCES, size = 3, triples.bucket_size
def noted(count, bits):
    with open({log!r}, "a") as log:
        print(bits, file=log)
    return size(count, bits)
triples.bucket_size = noted
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Parties whose classes have three chances, and what gives the bits of A's buckets since it was last asked."""
    parties = Scripted(tmp_path_factory.mktemp("parties"))
    log = parties.path / "bits"
    parties.patch(A, PATCH.format(log=str(log)))
    parties.restart(A)

    def bits():
        found = list(map(int, log.read_text().split()))
        log.write_text("")
        return found

    yield parties, bits
    parties.close()


def small_buckets(study, bits):
    bits()
    assert total(study) == (len(ROWS), len(ROWS))
    return triples.COUNTED_BITS in bits()


def test_hang_ups_use_up_the_chances_and_the_class_runs_on_with_larger_buckets(watched):
    parties, bits = watched
    study = new_class(parties.vault, ROWS)
    assert all(small_buckets(study, bits) for _ in range(4))  # success costs none
    # B has A's answer, and so the check's outcome, by the time it would send its own.
    hang_up = {"on": "triple check", "skip": 1, "do": "hang up"}
    for _ in range(3):
        parties.script(B, **hang_up)
        bits()
        assert total(study) == (len(ROWS), len(ROWS)) and parties.has_acted(B)
        # The task that succeeded was the retry, so it had the last sizes.
        assert [size for size, _ in groupby(bits())] == [triples.COUNTED_BITS, triples.UNCOUNTED_BITS]
    assert not small_buckets(study, bits)
    parties.restart(A)
    assert not small_buckets(study, bits)
    assert small_buckets(new_class(parties.vault, ROWS), bits)


def test_killing_the_honest_party_before_it_notices_saves_no_chance(watched):
    parties, bits = watched
    study = new_class(parties.vault, ROWS)
    for _ in range(3):
        assert small_buckets(study, bits)
        parties.script(A, on="triple check", skip=1, do="die")
        with pytest.raises(PartyUnavailable):
            study.submit("total").result(patience=0)
        assert parties.has_acted(A)
        parties.restart(A)
    assert not small_buckets(study, bits)
