"""Indexes on three real parties, honest and scripted."""

from contextlib import closing

import pytest

from covault import IntegrityError
from covault.client.classes.indexes import index_states
from covault.messages.roles import HOLDERS, Role
from tests.index.test_parties import LONG, find, indexed, looks_up
from tests.party.test_third_party import Trio, unharmed
from tests.support.parties import eventually

A, B, C = Role
FOUND = [(1, 10), (1, 11)]
PATCH = """
from covault.party.jobs import executor
from covault.runtime.index import opening, shuffles
find, publish, zero_test = shuffles.find, opening.publish, executor.zero_test
def finding(key, area, tags, read):
    with (folder / ("tags on " + role)).open("a") as file:
        print(area.number, *tags, file=file)
    found = find(key, area, tags, read)
    found[-1, 0] ^= on("altered rows on " + role)
    return found
def publishing(own, sealed, name, packed, bits):
    packed[0] ^= on("another directory on " + role)
    publish(own, sealed, name, packed, bits)
def echoing(run, name):
    if not on("altered rows on " + role):
        return zero_test(run, name)
    run.channel.link.send("zero test", run.channel.link.receive("zero test", 32))
    return b""
shuffles.find, opening.publish, executor.zero_test = finding, publishing, echoing
"""


class Indexers(Trio):
    def patch(self, role, code):
        super().patch(role, code + PATCH)

    def tags(self, role):
        """The lists that the party has fetched since the last call."""
        path = self.path / f"tags on {role}"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with closing(Indexers(tmp_path_factory.mktemp("parties"))) as parties:
        parties.await_third()
        yield parties


@pytest.fixture(scope="module")
def shared(scripted):
    return indexed(scripted, protocol="three-party")


@pytest.fixture
def study(parties, shared):
    """With a shuffle ready. Afterwards the next is awaited, or its making would take another test's script."""
    shared.wait_for_indexes(60)
    yield shared
    for role in Role:
        parties.reform(role)
    shared.wait_for_indexes(60)


def test_lookups_follow_contributions_and_withdrawals(study):
    receipt = study.contribute("t", [{"k": 9, "v": None}, {"k": 3, "v": 0}])
    study.wait_for_indexes(60)
    assert looks_up(study) and find(study, 1, 9, 1, 77).fetchall() == [*FOUND, (9, None)]
    study.wait_for_indexes(60)
    study.withdraw(receipt)
    assert find(study, 3, 9).fetchall() == [(3, 30), (3, 31)]
    study.wait_for_indexes(60)
    assert looks_up(study) and find(study, 3, 9, None).fetchall() == [(3, 30), (3, 31)]


def test_a_retry_that_c_forces_opens_no_more_tags(parties, study):
    parties.tags(A), parties.tags(B)
    script = None
    for _ in range(5):
        script = {"on": "verdicts", "skip": 7, "do": "hang up"} | ({"then": script} if script else {})
    parties.script(C, **script)
    assert find(study, 1, 1, 200).fetchall() == FOUND and unharmed(study)
    eventually(lambda: parties.has_acted(C))
    tags = parties.tags(A)
    assert tags == parties.tags(B) and [line[0] for line in tags] == ["0", "1"]


@LONG
@pytest.mark.parametrize("cheater", HOLDERS)
def test_a_resumed_query_opens_the_same_tags_again(parties, study, cheater):
    parties.tags(A)
    parties.script(cheater, on="provided", do="hang up")
    assert find(study, 1).fetchall() == FOUND
    first, again, rows = parties.tags(A)
    assert first == again != rows


@LONG
@pytest.mark.parametrize("cheater", Role)
def test_a_cheat_in_a_shuffle_only_has_its_task_run_again(parties, study, cheater):
    parties.script(cheater, on="shuffled rows", do="flip", offsets=[0])
    for _ in range(2):
        assert looks_up(study) and find(study, 1).fetchall() == FOUND
        study.wait_for_indexes(60)
    assert unharmed(study)


@pytest.mark.parametrize("cheater", HOLDERS)
def test_a_party_that_alters_a_fetched_row_and_echoes_the_test_is_caught(parties, study, cheater):
    parties.tags(cheater.other)
    with (
        parties.switched(f"altered rows on {cheater}"),
        pytest.raises(IntegrityError, match="altered its share of rows"),
    ):
        find(study, 1)
    assert len(parties.tags(cheater.other)) == 1 and unharmed(study)


@pytest.mark.parametrize("cheater", HOLDERS)
def test_an_altered_share_of_tags_stops_a_lookup_and_a_shuffle(parties, study, cheater):
    parties.script(cheater, on="opening", do="change", offsets=[32], always=True)
    with pytest.raises(IntegrityError, match=f"party {cheater} altered its share"):
        find(study, 1)
    states = eventually(lambda: (s := index_states(study._parties, study.id)).setback and s)
    assert f"party {cheater} altered its share" in states.setback and not states.indexes["by_k"].shuffles


@pytest.mark.parametrize("cheater", HOLDERS)
def test_a_party_that_gives_another_directory_freezes_the_class(parties, cheater):
    with parties.switched(f"another directory on {cheater}"):
        study = indexed(parties, protocol="three-party")
        with pytest.raises(IntegrityError, match="frozen"):
            study.wait_for_indexes(60)


@LONG
def test_without_c_a_small_lookup_goes_on_and_the_next_query_scans(parties, study):
    parties.tags(A)
    with parties.without_third():
        result = find(study, 1)
        assert result.fetchall() == FOUND and result.stats.gates_without_c == result.stats.and_gates
        assert len(parties.tags(A)) == 2 and not looks_up(study) and find(study, 1).fetchall() == FOUND
    assert unharmed(study)
