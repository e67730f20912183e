"""Proposes amendments, lists them and approves them; and restricts a class, which needs no approval."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from covault.client.classes.revisions import fetch_terms
from covault.client.connection.parties import Parties
from covault.client.display.plain_amendments import ListedAmendment, ListedAmendments
from covault.client.jobs.job import Job
from covault.crypto import envelopes
from covault.crypto.keys import Identity, Key, public_keys
from covault.encoding.settings import checked
from covault.messages.replies import AmendmentState, ClassInfo, Logged
from covault.messages.requests import AmendmentRequest, ApprovalRequest, Restriction
from covault.policy.amendments import SHORTEST_ID, AmendedTerms, Amendment
from covault.policy.privacy import Privacy
from covault_compiler.errors import ConsentError, Error, IntegrityError


def key_names(names: Mapping[Key, str]) -> dict[str, str]:
    """As terms list them."""
    if not isinstance(names, Mapping):
        raise ConsentError("names is a dict from each key to its name")
    return {public_keys([key])[0]: name for key, name in names.items()}


def propose(parties: Parties, identity: Identity, class_id: str, stated: dict[str, Any]) -> str:
    """Gives the amendment's id. Stating the last amendment again proposes nothing, so a retry is harmless."""
    from covault.policy.amendable import changed_queries, check_amendment, require_not_removed

    terms = fetch_terms(parties, class_id)
    require_not_removed(stated["analysts"], terms.removed)
    if terms.amendments and _is_last(terms, stated):
        return terms.amendments[-1].id
    amendment = _drafted(terms, stated)
    amendment = amendment.model_copy(update={"changed": changed_queries(terms, terms.plus(amendment))})
    check_amendment(terms, amendment)

    def request(epochs: tuple[str, str], nonce: str) -> AmendmentRequest:
        return AmendmentRequest(
            kind="amendment", class_id=class_id, epochs=epochs, nonce=nonce, amendment=amendment
        )

    try:
        Job(parties, parties.submit(identity, request), identity).outcome(Logged)
    except ConsentError:
        # An earlier call that a crash cut short may have been committed since the terms were fetched.
        if amendment.id not in (each.id for each in fetch_terms(parties, class_id).amendments):
            raise
    return amendment.id


def listed(parties: Parties, terms: AmendedTerms, callers: Sequence[Identity]) -> ListedAmendments:
    """With the approvals as the less hopeful party counts them. `callers` are the keys whose batches are yours."""
    askers: Sequence[Identity | None] = [*callers] or [None]
    told = [_states(parties, terms, caller) for caller in askers] if terms.amendments else []
    found = ListedAmendments()
    for number, amendment in enumerate(terms.amendments, 1):
        states = [each[amendment.id] for each in told]
        own: dict[str, object] = {
            name: sum(getattr(s, name) for s in states) for name in ("own", "own_pending")
        }
        own["consents"] = _consents(states)
        found.append(ListedAmendment(terms, number, states[0].model_copy(update=own)))
    return found


def declined(parties: Parties, terms: AmendedTerms, callers: Iterable[Identity]) -> tuple[str, ...]:
    """The amendments that these keys have contributed without consenting to."""
    told = [_states(parties, terms, caller) for caller in callers] if terms.amendments else []
    found = []
    for number, amendment in enumerate(terms.amendments, 1):
        consents = _consents([states[amendment.id] for states in told])
        # With no creator, its sources' old batches cannot be found, and they were told that the terms never change.
        if consents is False or (consents is None and not terms.creator and number not in terms.enacted):
            found.append(amendment.id)
    return tuple(found)


def find(terms: AmendedTerms, prefix: str) -> str:
    """The id of the one amendment that begins so."""
    found = [amendment.id for amendment in terms.amendments if amendment.id.startswith(prefix)]
    if len(found) != 1 or len(prefix) < SHORTEST_ID:
        raise ConsentError(
            f"{prefix[:64]!r} names no one amendment of class {terms.name!r}: give at least {SHORTEST_ID} "
            "digits of an id from amendments()"
        )
    return found[0]


def approve(parties: Parties, terms: AmendedTerms, amendment: str, signers: Iterable[Identity]) -> int:
    """Signs with each key that has contributed to the class. Gives how many batches those have."""
    parties.require_endorsed(amendment)

    def request(epochs: tuple[str, str], nonce: str) -> ApprovalRequest:
        return ApprovalRequest(
            kind="approval", class_id=terms.id, epochs=epochs, nonce=nonce, amendment=amendment
        )

    states = [(signer, _states(parties, terms, signer)[amendment]) for signer in signers]
    sources = [(signer, state.own) for signer, state in states if state.own or state.consents is not None]
    if not sources:
        raise ConsentError(
            f"you have no batch in class {terms.name!r} to approve for. If yours came from an earlier release, "
            "give their receipts"
        )
    for signer, _ in sources:
        Job(parties, parties.submit(signer, request), signer).outcome(Logged)
    return sum(batches for _, batches in sources)


def restrict(parties: Parties, identity: Identity, restriction: Restriction) -> None:
    """Each party enforces it alone, so each gets it even if the other fails."""
    signed, faults, heard = envelopes.sign(identity, "restriction", restriction), list[Error](), ""
    for party in parties:
        try:
            party.call(ClassInfo, "POST", f"/classes/{restriction.class_id}/restrictions", signed)
            heard += f". Party {party.role} has recorded the request, and enforces it alone"
        except Error as fault:
            faults.append(fault)
    if faults:
        raise type(faults[0])(f"{faults[0]}{heard}")


def _states(parties: Parties, terms: AmendedTerms, caller: Identity | None) -> dict[str, AmendmentState]:
    found: dict[str, AmendmentState] = {}
    for party in parties:
        path, named = f"/classes/{terms.id}/amendments", (caller, terms.id) if caller else None
        states = {state.id: state for state in party.call(list[AmendmentState], "GET", path, caller=named)}
        for amendment in terms.amendments:
            if not (state := states.get(amendment.id)):
                raise IntegrityError(f"party {party.role} no longer shows amendment {amendment.id[:12]}")
            other = found.get(amendment.id, state)
            own = {name: max(getattr(state, name), getattr(other, name)) for name in ("own", "own_pending")}
            # One party's word is enough to withhold consent, and never to give it.
            own["consents"] = min(state.consents, other.consents, key=(False, None, True).index)
            found[amendment.id] = max(other, state, key=lambda each: each.pending).model_copy(update=own)
    return found


def _consents(states: Sequence[AmendmentState]) -> bool | None:
    """Whether all of a source's keys do. None if none of them has contributed."""
    return min((state.consents for state in states if state.consents is not None), default=None)


def _is_last(terms: AmendedTerms, stated: dict[str, Any]) -> bool:
    last = terms.amendments[-1]
    again = _drafted(terms.at(terms.revision - 1), stated)
    return again.model_copy(update={"changed": last.changed}).canonical() == last.canonical()


def _drafted(terms: AmendedTerms, stated: dict[str, Any]) -> Amendment:
    """Without what the founding terms have already. What an amendment added may be proposed again, by itself."""
    founding, fields = terms.founding, dict(stated)
    if not isinstance(queries := fields.pop("queries") or {}, Mapping):
        raise ConsentError("queries is a dict from each query's name to its SQL")
    analysts, names = public_keys(fields.pop("analysts")), key_names(fields.pop("names") or {})
    budget = _budget(terms, fields.pop("privacy"))
    units = {**budget.pop("unit", {}), **(fields.pop("unit") or {})}
    drafted = checked(
        Amendment,
        ConsentError,
        version=1,
        previous=terms.latest or terms.id,
        queries={name: sql for name, sql in queries.items() if founding.queries.get(name) != sql},
        analysts=[key for key in analysts if key not in founding.analysts],
        names={key: name for key, name in names.items() if terms.names.get(key) != name},
        unit=units,
        **budget,
        **fields,
    )
    present = terms.privacy.unit if terms.privacy else terms.unit
    new = {table: unit for table, unit in drafted.unit.items() if present.get(table) != unit}
    return drafted.model_copy(update={"unit": new})


def _budget(terms: AmendedTerms, privacy: Privacy | Mapping[str, Any] | None) -> dict[str, Any]:
    """The parts of a whole `Privacy`, or of a dict of some, that differ from the class's."""
    if privacy is None:
        return {}
    if not terms.privacy:
        raise ConsentError(f"class {terms.name!r} has no privacy budget to add to")
    if not isinstance(privacy, Privacy | Mapping):
        raise ConsentError('privacy is a Privacy with the new totals, or a dict such as {"epsilon": 2}')
    present = dict(terms.privacy)
    differing = {name: value for name, value in dict(privacy).items() if present.get(name) != value}
    if fixed := differing.keys() - {"epsilon", "delta", "unit"}:
        raise ConsentError(
            f"privacy: an amendment can raise epsilon and delta, and cannot change {min(fixed)}"
        )
    return differing
