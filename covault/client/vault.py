"""A connection to a pair of parties."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, Self

from covault.client.classes.amending import key_names
from covault.client.classes.directory import Directory
from covault.client.connection.deployment import Deployment
from covault.client.connection.parties import Parties
from covault.client.connection.verifying import EVIDENCE_SECONDS
from covault.client.jobs.job import Job
from covault.client.query_class import QueryClass, QueryClasses
from covault.crypto.keys import Identity, Key, public_keys
from covault.encoding.settings import checked
from covault.messages.replies import ClassInfo, ClassName
from covault.messages.roles import Role
from covault.policy.indexes import unused_indexes
from covault.policy.privacy import Privacy
from covault.policy.protocols import protocol_named
from covault.policy.terms import PublicRows, Terms
from covault.trust.attestation.evidence import Claims
from covault_compiler.errors import AttestationError, ConsentError, Error, IntegrityError

Contributors = Mapping[str, Iterable[Key]] | Literal["anyone"]


def connect(
    deployment: Deployment | str | os.PathLike[str], identity: Identity | str | os.PathLike[str] | None = None
) -> "Vault":
    """Verifies both parties of a deployment file. Without a key file, it uses this user's, made on first use."""
    if identity is None:
        identity = Identity.load_or_create(Path.home() / ".config" / "covault" / "identity.key")
    return Vault(
        deployment if isinstance(deployment, Deployment) else Deployment.load(deployment),
        identity if isinstance(identity, Identity) else Identity.load(identity),
    )


class Vault:
    """One identity's connection to verified parties, on which it sets up and opens classes."""

    def __init__(
        self,
        deployment: Deployment,
        identity: Identity,
        on_close: Callable[[], None] = lambda: None,
        patience: float = EVIDENCE_SECONDS,
    ) -> None:
        self.deployment, self.identity = deployment, identity
        self._parties = Parties(deployment, on_close, patience)

    @property
    def attestation(self) -> dict[Role, Claims]:
        """What each party was last verified to run: its `measurement`, `vendor`, and whether it is `simulated`."""
        return {party.role: party.verified.claims for party in self._parties}

    def setup(
        self,
        name: str,
        *,
        schema: str,
        expires: str | date | datetime,
        queries: Mapping[str, str] | None = None,
        analysts: Iterable[Key] | None = None,
        inspectors: Iterable[Key] = (),
        experts: Iterable[Key] = (),
        contributors: Contributors | None = None,
        protocol: str = "malicious",
        public_tables: Mapping[str, Any] | None = None,
        names: Mapping[Key, str] | None = None,
        **further: Any,
    ) -> QueryClass:
        """Creates a class, whose terms only `amend` can add to. Repeating the call returns the same class.

        The caller becomes its creator. Unless `contributors` says otherwise, only the creator and the keys that it
        invites may contribute.
        Each of `public_tables` is a list of dicts, a dict of lists or a data frame. `names` has a name for any key.
        `further` terms are `adhoc`, `purpose`, `contact`, `expert_threshold`, `padding`, `public_parameters`,
        `public_partition_parameters`, `privacy` (a `covault.Privacy`), and `min_group_size` with its `unit` and
        `round_counts`.
        """
        if isinstance(further.get("privacy"), Mapping):
            further["privacy"] = Privacy(**further["privacy"])
        listed = public_keys([self.identity] if analysts is None else analysts)
        sole_analyst = self.identity if listed == [self.identity.public_key] else None
        further = protocol_named(protocol).default_terms(sole_analyst) | further
        terms = checked(
            Terms,
            ConsentError,
            version=1,
            name=name,
            creator=self.identity.public_key,
            schema=schema,
            expires=expires,
            queries=queries or {},
            analysts=listed,
            inspectors=public_keys(inspectors),
            experts=public_keys(experts),
            contributors=_contributors(contributors or {}),
            protocol=protocol,
            public_tables=_public_tables(public_tables) if public_tables else {},
            names=key_names(names or {}),
            **further,
        )
        terms = Directory(self._parties).terms_for(terms)
        parties, caller = self._parties.hosting(terms), (self.identity, terms.id)
        infos = [party.call(ClassInfo, "POST", "/classes", terms, caller=caller) for party in parties]
        if parties.b is not self._parties.b:  # or A alone could say which class has the name
            self._parties.b.call(ClassName, "POST", "/names", terms, caller=caller)
        for notice in unused_indexes(terms, terms.tables.stored):
            warnings.warn(notice, stacklevel=2)
        return QueryClass(parties, self.identity, terms.id, infos)

    def classes(self) -> QueryClasses:
        """The classes that both parties host. `open` tells why another is missing."""
        hosted = QueryClasses()
        for entry in Directory(self._parties).entries:
            with suppress(ConsentError, AttestationError, IntegrityError):
                hosted.append(self._fetch(entry.id))
        return hosted

    def open(self, name_or_id: str) -> QueryClass:
        """Finds a class by its name, its id, or at least the first 8 digits of that."""
        return self._fetch(Directory(self._parties).find(name_or_id))

    def job(self, job_id: str) -> Job:
        """A job that this identity submitted, from any process. The parties keep results for a week."""
        if not _is_id(job_id):
            raise Error("a job's id is 64 hexadecimal digits")
        return Job(self._parties, job_id, self.identity)

    def close(self) -> None:
        """Closes the connections, and stops the parties if `covault.local` started them."""
        self._parties.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Vault of {' and '.join(party.url for party in self._parties)}>"

    def _fetch(self, class_id: str) -> QueryClass:
        first = self._parties.a.call(ClassInfo, "GET", f"/classes/{class_id}")
        parties = self._parties.hosting(first.terms)
        others = [party.call(ClassInfo, "GET", f"/classes/{class_id}") for party in list(parties)[1:]]
        return QueryClass(parties, self.identity, class_id, [first, *others])


def _contributors(stated: Contributors) -> object:
    if isinstance(stated, str):
        return stated
    if not isinstance(stated, Mapping):
        raise ConsentError(
            'contributors is "anyone", or a dict of keys by table; or leave it out, and use invite()'
        )
    return {table: keys if keys == "anyone" else public_keys(keys) for table, keys in stated.items()}


def _public_tables(stated: Mapping[str, Any]) -> dict[str, PublicRows]:
    from covault.client.data.public_tables import public_rows

    return {table: public_rows(table, rows) for table, rows in stated.items()}


def _is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", text) is not None
