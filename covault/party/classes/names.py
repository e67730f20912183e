"""A name belongs for good to the first class that takes it, so that it cannot lead a source to other terms."""

from contextlib import suppress

from covault.crypto.keys import Identity
from covault.messages.replies import ClassName
from covault.policy.terms import Terms, name_taken
from covault.store.backend import Record, Store
from covault.store.sealed import Sealed
from covault.trust.witnessing.witnesses import Witnesses
from covault_compiler.errors import IntegrityError


class Names:
    """The witnesses hold each name, since the operator can delete a class's terms from the store."""

    def __init__(self, party: Identity, store: Store, witnesses: Witnesses) -> None:
        self._party, self._witnesses = party, witnesses
        self._sealed = Sealed(store, "name/", party.secret("names"))
        self.vouched: dict[str, ClassName] = {}
        for class_id in self._sealed.groups(""):
            with suppress(IntegrityError):  # an altered record is as good as a lost one
                self.vouched[class_id] = ClassName.model_validate_json(self._sealed.read(class_id, [""])[0])

    def claim(self, name: str, class_id: str) -> None:
        """Repeating it is harmless. The register's name is secret, so no stranger can take it first."""
        subject, owner = self._party.secret("name", name).hex(), self._party.child("names")
        try:
            for quorum in self._witnesses.quorums:
                self._witnesses.win(quorum, subject, owner, 1, class_id.encode())
        except IntegrityError:
            raise name_taken(name, "an earlier class") from None

    def vouch(self, terms: Terms) -> ClassName:
        """Lists a class that the other party hosts alone."""
        entry = ClassName(id=terms.id, name=terms.name, alone=True)
        self._sealed.write([Record(terms.id, "", entry.canonical().encode())])
        return self.vouched.setdefault(terms.id, entry)
