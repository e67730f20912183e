"""Makes a class's links, and finds them again. Their secrets follow from the creator's key, and are kept nowhere."""

import os

from covault.client.classes.administering import Creator
from covault.client.connection.parties import Parties
from covault.client.links.address import SECRET_BYTES, Hosts, LinkContents, link_key
from covault.client.links.link import Link, Links
from covault.crypto.keys import Identity
from covault.encoding.settings import checked
from covault.messages.links import LinkUse
from covault.policy.links import LinkOffer, person_column, require_browsers, why_uninvited
from covault.policy.terms import Terms
from covault_compiler.errors import ConsentError, DataError, IntegrityError


class LinkMaker:
    """For one identity and one class."""

    def __init__(
        self, parties: Parties, identity: Identity, terms: Terms, page: str | None, relay: str | None
    ) -> None:
        self._parties, self._identity, self._terms = parties, identity, terms
        self._creator, self._hosts = (
            Creator(parties, identity, terms.id),
            Hosts.of(parties.deployment, page, relay),
        )

    def make(self, name: str, people: int | None, answers: int | None, upload: bool, ask_id: bool) -> Link:
        """Logs the link's invitation, if its table takes one."""
        terms, table = self._terms, self._terms.table(name)
        require_browsers(terms)
        if upload and answers is not None:
            raise DataError("answers= is for a form, and an upload page takes any rows")
        answers = None if upload else 1 if answers is None else answers
        offer = checked(
            LinkOffer,
            DataError,
            table=table.name,
            people=1 if people is None else people,
            answers=answers,
            person=person_column(terms, table, answers) if answers and not ask_id else "",
            salt=os.urandom(32).hex(),
        )
        reason = why_uninvited(terms, table)
        if reason and people is not None:
            raise ConsentError(f"a link cannot limit its people, since {reason}: leave out people=")
        link = self._link(offer, reason)
        _ = link.url  # so that nothing is logged for a link that has no address
        if link.id:
            self._creator.invite([link.id], revoked=False, link=offer)
        return link

    def listed(self) -> Links:
        """Those that either party has, so that neither can hide one, or pass it off as revoked."""
        path, caller = f"/classes/{self._terms.id}/links", (self._identity, self._terms.id)
        found: dict[str, Link] = {}
        for party in self._parties:
            for use in party.call(list[LinkUse], "GET", path, caller=caller):
                link = self._link(use.offer)
                if link.id != use.id:
                    raise IntegrityError(
                        f"party {party.role} lists link {use.id[:12]}, which this library did not make with your key"
                    )
                other = found.get(use.id, use)
                link.used, link.revoked = max(use.used, other.used), use.revoked and other.revoked
                found[use.id] = link
        return Links(found.values())

    def _link(self, offer: LinkOffer, uninvited_since: str | None = None) -> Link:
        class_id, deployment = self._terms.id, self._parties.deployment
        secret = self._identity.secret("link", class_id, offer.canonical())[:SECRET_BYTES]
        contents = LinkContents(
            class_id=class_id,
            table=offer.table,
            policy=deployment.policy,
            pins={role: address.key for role, address in deployment.addresses.items() if address.key},
            secret=b"" if uninvited_since else secret,
            upload=not offer.answers,
            answers=offer.answers or 1,
            person=offer.person,
        )
        if uninvited_since:
            return Link(contents, self._hosts, self._revoke, _uninvited_since=uninvited_since)
        return Link(contents, self._hosts, self._revoke, link_key(class_id, secret).public_key, offer.people)

    def _revoke(self, link: str) -> None:
        self._creator.invite([link], revoked=True)
