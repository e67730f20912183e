"""The query classes on one party."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from covault.crypto.keys import Identity
from covault.messages.replies import ClassName
from covault.party.classes.hosted import HostedClass
from covault.party.classes.keyring import Keyring
from covault.party.classes.names import Names
from covault.party.planning import compiling
from covault.party.planning.processes.pool import planners
from covault.policy.protocols import protocol_of
from covault.policy.terms import Terms, name_taken
from covault.runtime.faults import as_error
from covault.store.backend import Record, Store, find
from covault.store.ledger import Ledger
from covault.store.records import Change
from covault.store.rekeying import rekey
from covault.store.sealed import Sealed
from covault.trust.charter import Charter
from covault.trust.time.clock import Clock
from covault.trust.witnessing.witnesses import Witnesses
from covault_compiler.errors import ConsentError, Error, IntegrityError, PartyUnavailable, SqlError

MAX_CLASSES = 1000
_TERMS = "terms/"
_UNBORN = ""  # classes that are being checked have one share of the planners between them
_PARALLEL_RECOVERIES = 8


class Unknown(ConsentError):
    """No such class, job or result."""


class Classes:
    """Terms are public and their id is their hash, so they are stored unsealed and need no key to find."""

    def __init__(
        self,
        charter: Charter,
        keyring: Keyring,
        store: Store,
        location: str,
        on_change: Callable[[HostedClass, Change], None],
        witnesses: Witnesses,
        names: Names,
        clock: Clock,
    ) -> None:
        self.charter, self._keyring, self._on_change = charter, keyring, on_change
        self._store, self._location, self._lock = store, location, threading.Lock()
        self._witnesses, self.clock = witnesses, clock
        self._terms: dict[str, Terms] = {}
        self._hosted: dict[str, HostedClass] = {}
        self._faults: dict[str, Error] = {}  # why a stored class is not hosted
        self.ended_jobs: dict[str, str] = {}  # the expired class of each
        self._unscrubbed, self._names = False, names
        self._shared: dict[
            str, bool
        ] = {}  # by class, once the witnesses have said whether its name is its own
        with ThreadPoolExecutor(_PARALLEL_RECOVERIES) as pool:
            list(pool.map(self._load, (group.removeprefix(_TERMS) for group in store.groups(_TERMS))))

    def all(self) -> list[HostedClass]:
        """The classes that this party serves now."""
        return list(self._hosted.values())

    def terms(self) -> list[Terms]:
        """Classes that cannot be hosted are among them, so that opening one tells why."""
        return list(self._terms.values())

    def expiry(self, terms: Terms) -> datetime:
        """When a class ends. Its log may have another date than its first terms, and its escrow record follows that."""
        hosted = self._hosted.get(terms.id)
        return hosted.expires if hosted else self._keyring.expiry(terms.id) or terms.expires

    def names(self) -> list[ClassName]:
        """The names of its own classes, and of those that it has vouched for."""
        own = (ClassName(id=t.id, name=t.name, alone=protocol_of(t).parties == 1) for t in self.terms())
        return [*own, *self._names.vouched.values()]

    def listing(self) -> list[ClassName]:
        """For clients. Classes without a creator are older than the rule on names, so theirs may be shared."""
        old = {terms.id for terms in self.terms() if not terms.creator}
        return [
            entry.model_copy(update={"shared": self._shares_name(entry)}) if entry.id in old else entry
            for entry in self.names()
        ]

    def get(self, class_id: str) -> HostedClass:
        """The class with this id, or the error that keeps it from being served."""
        if hosted := self._hosted.get(class_id):
            return hosted
        if fault := self._faults.get(class_id):
            raise type(fault)(str(fault))
        raise Unknown(f"there is no class {class_id}")

    def require_all_loaded(self) -> None:
        """Raises while a class waits for its store, custodians or witnesses."""
        for fault in list(self._faults.values()):
            if isinstance(fault, PartyUnavailable):
                raise PartyUnavailable(f"the party has yet to load a class: {fault}")

    def create(self, terms: Terms) -> HostedClass:
        """Starts to host a class. The same terms again give the same class."""
        if self._is_new(terms):
            _check(terms)
            with self._lock:
                if len(self._hosted) >= MAX_CLASSES:
                    raise ConsentError(f"a party hosts at most {MAX_CLASSES} classes")
                if self._is_new(terms):
                    self._claim(terms)
                    self._host(terms, self._keyring.create(terms), new=True)
        return self.get(terms.id)

    def vouch(self, terms: Terms) -> ClassName:
        """Keeps the name of a class that the other party hosts alone."""
        with self._lock:
            if terms.id not in self._names.vouched and len(self._names.vouched) >= MAX_CLASSES:
                raise ConsentError(f"a party hosts at most {MAX_CLASSES} classes")
            self._claim(terms)
            return self._names.vouch(terms)

    def retry(self) -> None:
        """Loads the classes whose store, custodians or witnesses could not be reached before."""
        for class_id, fault in list(self._faults.items()):
            if isinstance(fault, PartyUnavailable):
                self._load(class_id)
        for hosted in self.all():
            with suppress(Error):  # the custodians are down, and the next round tries again
                hosted.keep_keys()
        with suppress(PartyUnavailable):
            for entry in self.names():  # the witnesses may be new
                self._shares_name(entry)

    def end(self, terms: Terms, expired: datetime, fate: str) -> ConsentError:
        """Stops serving an expired class and lets go of its keys. Its terms stay, to explain refusals."""
        reason = self._faults[terms.id] = ConsentError(
            f"class {terms.name!r} expired on {expired:%Y-%m-%d at %H:%M} UTC, {fate}"
        )
        if hosted := self._hosted.pop(terms.id, None):
            with hosted.ledger.lock:
                self.ended_jobs |= dict.fromkeys(hosted.ledger.endings, terms.id)
        return reason

    def erase(self, class_id: str) -> None:
        """It needs no key, since the custodians may have erased theirs first."""
        if groups := self._store.groups(_prefix(class_id)):
            self._unscrubbed = True
            self._store.write([], groups, durable=False)
        if self._unscrubbed:
            self._store.scrub()
            self._unscrubbed = False

    def forget(self, class_id: str) -> None:
        """Drops the terms of a class that has been destroyed."""
        self._store.write([], [_TERMS + class_id], durable=False)
        self._keyring.forget(class_id)
        del self._terms[class_id], self._faults[class_id]
        self.ended_jobs = {job: owner for job, owner in self.ended_jobs.items() if owner != class_id}

    def _keep_keys(self, hosted: HostedClass) -> None:
        if not self._keyring.holds_until(hosted.terms.id, hosted.expires):
            hosted.ledger.anchor.confirm()  # or a log that was rolled back could bring an earlier date back
            self._keyring.redeposit(hosted.terms, hosted.keys, hosted.expires)

    def _is_new(self, terms: Terms) -> bool:
        return terms.id not in self._hosted and terms.id not in self._faults

    def _claim(self, terms: Terms) -> None:
        for other in self.names():
            if other.name == terms.name and other.id != terms.id:
                raise name_taken(terms.name, f"class {other.id[:12]}")
        self._names.claim(terms.name, terms.id)
        self._shared[terms.id] = False

    def _shares_name(self, entry: ClassName) -> bool:
        """A shared name goes to no class at the witnesses, so the last to remain does not inherit it."""
        if entry.id not in self._shared:
            shared = any(other.name == entry.name and other.id != entry.id for other in self.names())
            try:
                self._names.claim(entry.name, "nobody" if shared else entry.id)
            except ConsentError:
                shared = True
            self._shared[entry.id] = shared
        return self._shared[entry.id]

    def _load(self, class_id: str) -> None:
        try:
            terms = self._terms[class_id] = self._read_terms(class_id)
            _compile_schema(terms, class_id)
            self._host(terms, self._keyring.recover(terms))
            self._faults.pop(class_id, None)
        except Exception as error:  # one class that cannot be loaded must not stop the others
            self._faults[class_id] = as_error(error)

    def _read_terms(self, class_id: str) -> Terms:
        with suppress(ValidationError):
            terms = Terms.model_validate_json(find(self._store, _TERMS + class_id) or b"")
            if terms.id == class_id:
                return terms
        raise IntegrityError(f"the terms of class {class_id} were altered in the store")

    def _host(self, terms: Terms, keys: Identity, new: bool = False) -> None:
        def under(secret: Identity) -> Sealed:
            return Sealed(self._store, _prefix(terms.id), secret.secret("seal"))

        sealed = under(keys)
        if new:
            if not sealed.find("head"):  # a creation that was cut short may have left one
                Ledger.create(sealed)
            self._store.write([Record(_TERMS + terms.id, "", terms.canonical().encode())])
        keys = self._keyring.rotate(terms, keys, lambda fresh: rekey(sealed, under(fresh), self._witnesses))
        hosted = HostedClass(
            terms,
            keys,
            under(keys),
            self._location,
            self._on_change,
            self._witnesses,
            self.clock,
            self._keep_keys,
        )
        self._on_change(hosted, Change())  # takes up its interrupted queries
        self._terms[terms.id], self._hosted[terms.id] = terms, hosted


def _prefix(class_id: str) -> str:
    return f"class/{class_id}/"


def _check(terms: Terms) -> None:
    """Nothing can be taken out of the terms, so whatever would fail later is refused now."""
    now = datetime.now(UTC)
    if terms.expires < now:
        raise ConsentError("the class would have expired already")
    if not terms.queries and not terms.adhoc:
        raise ConsentError("the class allows no query: list some, or set adhoc")
    planners.call(_UNBORN, compiling.check_schema, terms)
    for name in terms.queries:
        try:
            planners.call(_UNBORN, compiling.check_query, terms, name, now.date())
        except SqlError as error:
            raise SqlError(f"in query {name!r}: {error}") from None
    _compile_schema(terms, _UNBORN)
    # Left out, it means what it meant for stored classes, which would show the parties a parameter unasked.
    partitioned = any(table.partition_by for table in terms.tables.stored)
    if partitioned and "public_partition_parameters" not in terms.model_fields_set:
        raise ConsentError(
            "terms with partitions must state public_partition_parameters; false keeps them secret"
        )


def _compile_schema(terms: Terms, class_id: str) -> None:
    """Fills the cache behind `terms.tables`, whose views would otherwise be compiled in this process."""
    vars(terms)["tables"] = planners.call(class_id, compiling.schema_of, terms)
