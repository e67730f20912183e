"""Fetches a class's audit log from its parties."""

import os
import time
from weakref import WeakKeyDictionary

from covault.client.classes.log import Log, SignedLog, require_prefix
from covault.client.connection.parties import Parties
from covault.client.connection.remote import Remote
from covault.crypto.keys import Identity
from covault.messages.audit import LogPage
from covault.policy.amendments import AmendedTerms
from covault_compiler.errors import Error, IntegrityError

_CATCH_UP_SECONDS, _PAUSE_SECONDS = 5.0, 0.2

_seen = WeakKeyDictionary[Remote, dict[str, SignedLog]]()
"""By class, the last log that each connection's party has shown."""


def read_log(parties: Parties, identity: Identity, terms: AmendedTerms, only: str | None) -> Log:
    """Both parties' log or, to see how they differ, `only` one party's."""
    remotes = [party for party in parties if only in (None, party.role)]
    if not remotes:
        raise Error(f"party is {' or '.join(repr(str(party.role)) for party in parties)}")
    # Where sources have no names, a reader needs none, and giving one would show who is a source.
    caller = None if terms.has_open_table else (identity, terms.id)
    logs = {party.role: _fetch(party, caller, terms.id) for party in remotes}
    longest, deadline = max(len(log.joint) for log in logs.values()), time.monotonic() + _CATCH_UP_SECONDS
    for party in remotes:
        while (behind := longest - len(logs[party.role].joint)) > 0:
            if time.monotonic() > deadline:
                raise IntegrityError(
                    f"party {party.role}'s log lacks {behind:,} of the other's entries. Unless it has just "
                    'restarted, one of them lies. Read each with party="A" and party="B"'
                )
            time.sleep(_PAUSE_SECONDS)  # a commit may be under way
            logs[party.role] = _fetch(party, caller, terms.id)
    return Log(terms.founding, logs)


def _fetch(party: Remote, caller: tuple[Identity, str] | None, class_id: str) -> SignedLog:
    earlier, nonce = _seen.setdefault(party, {}).get(class_id), os.urandom(32).hex()
    entries = list[str]()
    while True:
        page = party.call(
            LogPage, "GET", f"/classes/{class_id}/log", caller=caller, nonce=nonce, start=len(entries)
        )
        entries += page.entries
        if not page.more or not page.entries:
            break
    log = SignedLog(entries=tuple(entries), end=page.end)
    if log.check(party.role, party.key, class_id).nonce != nonce:
        raise IntegrityError(f"party {party.role} answers with a log that it signed earlier")
    if earlier:
        require_prefix(party.role, earlier, log)
    _seen[party][class_id] = log
    return log
