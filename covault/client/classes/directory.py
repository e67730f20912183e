"""Finds a class by its name or id, so that no one party, and no other class, can stand in for it."""

from collections.abc import Iterator
from difflib import get_close_matches

from covault.client.classes.administering import SHORTEST_PREFIX
from covault.client.connection.parties import Parties
from covault.messages.replies import ClassInfo, ClassName
from covault.policy.terms import Terms, name_taken
from covault_compiler.errors import ConsentError, IntegrityError

_SHOWN = 60  # characters of a term's value


class Directory:
    """What each party listed when this was made."""

    def __init__(self, parties: Parties) -> None:
        lists = {party: party.call(list[ClassName], "GET", "/classes") for party in parties}
        self._shared = {entry.name for entries in lists.values() for entry in entries if entry.shared}
        self._lists = {
            party: [entry.model_copy(update={"shared": False}) for entry in entries]
            for party, entries in lists.items()
        }
        self.entries = list(dict.fromkeys(entry for entries in self._lists.values() for entry in entries))

    def find(self, wanted: str) -> str:
        """The id of the one class that has this name, or whose id begins so."""
        # An id wins, so that nobody can capture a class by taking its id as a name.
        if len(wanted) == 64 and not wanted.strip("0123456789abcdef"):
            if any(entry.id == wanted for entry in self.entries):
                return wanted
            raise ConsentError(f"there is no class {wanted!r}")
        prefix = wanted if len(wanted) >= SHORTEST_PREFIX else "-"
        found = [entry for entry in self.entries if entry.name == wanted or entry.id.startswith(prefix)]
        if not found:
            close = get_close_matches(wanted[:200], [entry.name for entry in self.entries], n=1)
            raise ConsentError(f"there is no class {wanted!r}" + "".join(f"; is it {n!r}?" for n in close))
        ids = ", ".join(entry.id for entry in found)
        for party, entries in self._lists.items():
            if not set(found) <= set(entries):
                raise IntegrityError(
                    f"the parties differ on which class is {wanted!r}: party {party.role} lacks one of {ids}. "
                    "Ask the class's creator for its id, and open it by that"
                )
        if len(found) > 1:
            raise ConsentError(f"{len(found)} classes answer to {wanted!r}; open one by its id: {ids}")
        if wanted in self._shared:
            raise ConsentError(
                f"several classes have had the name {wanted!r}. Open the one that you mean by its id"
            )
        return found[0].id

    def terms_for(self, stated: Terms) -> Terms:
        """The terms to set up: those stated, or a stored class's that mean the same. Raises if the name is taken."""
        rivals = [entry for entry in self.entries if entry.name == stated.name]
        if not rivals or any(entry.id == stated.id for entry in rivals):
            return stated
        faults = []
        for entry in rivals:
            party = next(party for party, entries in self._lists.items() if entry in entries)
            try:
                held = party.call(ClassInfo, "GET", f"/classes/{entry.id}").terms
            except ConsentError as ended:
                faults.append(f"class {entry.id[:12]} ({ended})")
                continue
            if not (differences := list(_differences(held, stated))):
                return held
            faults.append(f"class {entry.id[:12]}, whose terms differ: {'; '.join(differences)}")
        raise name_taken(stated.name, " and ".join(faults))


def _differences(held: Terms, stated: Terms) -> Iterator[str]:
    if held.creator not in (None, stated.creator):
        yield f"its creator is {held.creator}"
    old, new = (
        terms.model_dump(mode="json", exclude={"creator", "contributors"}) for terms in (held, stated)
    )
    for terms, fields in (held, old), (stated, new):
        fields["contributors"] = {t.name: terms.contributors_to(t.name) for t in terms.tables.tables}
        fields["public_partition_parameters"] &= any(t.partition_by for t in terms.tables.tables)
    yield from _unequal("", old, new)


def _unequal(path: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _unequal(f"{path}.{name}" if path else name, old.get(name), new.get(name))
    elif old != new:
        brief = max(len(repr(old)), len(repr(new))) <= _SHOWN
        yield f"{path} is {old!r}, not {new!r}" if brief else f"{path} is not the same"
