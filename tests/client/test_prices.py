"""What `explain` and `estimate` say of bytes, rounds and money."""

import pytest
from pydantic import ValidationError

from covault.client.display.figures import price_note
from covault.local import LocalParties
from covault.messages.egress import EgressRate, prices
from covault.messages.roles import Role
from covault.party.config import PartyConfig
from tests.support.parties import new_class

RATE = EgressRate(per_gb=0.09, currency="EUR")


class OnlyBStatesARate(LocalParties):
    """They also state their link, or a busy machine could make them measure another between two calls."""

    def config(self, role):
        stated = {} if role is Role.C else {"round_trip": 0}
        return super().config(role).model_copy(update=stated | {"egress": RATE if role is Role.B else None})


def test_a_party_that_states_a_rate_is_shown_to_pay_for_its_own_bytes():
    with OnlyBStatesARate(None, 1).vault() as vault:
        study = new_class(vault)
        plan, large = study.explain("total"), study.estimate("total", rows={"t": 10**8})
        assert study.estimate("total").prices == plan.prices
        measured = study.query("total").stats
    for told in (plan, large):
        (price,) = told.prices
        assert (price.party, price.amount) == ("B", pytest.approx(0.09 * told.bytes_sent / 2e9, rel=1e-4))
        for text in (str(told), told._repr_html_()):
            text = " ".join(text.split())
            assert f"{told.rounds:,} rounds" in text and "party B pays" in text and "party A pays" not in text
    assert large.prices[0].amount > 1 and large.rounds > 100 * plan.rounds
    assert plan.rounds == sum(stage.rounds for stage in plan.stages)
    assert measured.rounds / 2 < plan.rounds < 2 * measured.rounds


def test_without_a_rate_no_price_is_shown(vault):
    study = new_class(vault)
    for told in (study.explain("total"), study.estimate("total")):
        assert told.prices == () and "pays" not in str(told)


def test_a_small_price_is_not_shown_as_zero():
    (note,) = price_note(prices({Role.A: RATE, Role.C: RATE}, 1_000_000))
    assert "party A pays 0.00009 EUR for 1 MB" in str(note) and "party C" not in str(note)


@pytest.mark.parametrize("wrong", [{"per_gb": -1}, {"per_gb": float("nan")}, {"currency": "<b>"}])
def test_an_impossible_rate_is_refused(wrong):
    with pytest.raises(ValidationError):
        EgressRate(**dict(RATE) | wrong)


def test_party_c_refuses_a_rate_that_nobody_would_see():
    with pytest.raises(ValidationError, match="takes no `egress`"):
        PartyConfig(role=Role.C, charter="/charter.toml", link=("127.0.0.1", 1), egress=RATE)
