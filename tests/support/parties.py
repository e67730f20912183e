"""Real parties that a test can kill, restart and make cheat."""

import itertools
import json
import os
import time
from pathlib import Path
from unittest import mock

from covault.client.vault import Vault
from covault.crypto.envelopes import approve
from covault.local import LocalParties

SCHEMA = "CREATE TABLE t (x INT NOT NULL CHECK (x BETWEEN 0 AND 99), y INT)"
TOTAL = "SELECT COUNT(*), SUM(x) FROM t"
_numbers = itertools.count()

scripted_steps = {}
"""Of the running test: each step in words, by the file that shows that it acted."""


class Scripted(LocalParties):
    def __init__(self, path, workers=1):
        super().__init__(path, workers)
        self._proofs = {}
        self.vault = Vault(self.deployment, self.identity("me"), patience=120)

    def _spawn(self, role):
        hooks = {
            "PYTHONPATH": str(Path(__file__).with_name("cheats")),
            "COVAULT_TEST_SCRIPT": str(self._script(role)),
        }
        with mock.patch.dict(os.environ, hooks):
            super()._spawn(role)

    def restart(self, role):
        self.kill(role)
        self.start(role)
        Vault(self.deployment, self.identity("me"), patience=120).close()

    def script(self, role, **script):
        """The test fails unless the party acts on this step, and on each that follows under `then`."""
        self._proofs[role] = []
        self._script(role).write_text(json.dumps(self._provable(role, script)))

    def patch(self, role, code):
        """Python that the party's processes run first, from its next start on.

        Their modules are loaded by then, so replace a name in each module that has imported it.
        """
        self._script(role).with_suffix(".patch").write_text(code)

    def has_acted(self, role):
        return all(proof.exists() for proof in self._proofs[role])

    def _provable(self, role, step):
        proof = self.path / f"{next(_numbers)}.acted"
        self._proofs[role].append(proof)
        scripted_steps[proof] = f"party {role} was to {step['do']!r} on {step['on']!r}"
        return (
            step
            | {"proof": str(proof)}
            | ({"then": self._provable(role, step["then"])} if "then" in step else {})
        )

    def reform(self, role):
        self._script(role).unlink(missing_ok=True)

    def trace(self, role):
        """What the party's worker has sent, read and written since the last call."""
        path = self._script(role).with_suffix(".trace")
        lines = path.read_text().splitlines() if path.exists() else []
        path.write_text("")
        return lines

    def _script(self, role):
        return self.path / f"{role}.script"


def new_class(vault, rows=(1, 2, 3), **terms):
    terms = {"schema": SCHEMA, "queries": {"total": TOTAL}, "expires": "2099-12-31"} | terms
    study = vault.setup(f"class {next(_numbers)}", **terms)
    if rows:
        study.contribute("t", table(*rows))
    return study


def dualex_class(vault, rows=(1, 2, 3), **terms):
    """For a test of garbling, equality tests, freezes or indexes."""
    return new_class(vault, rows, **{"protocol": "dualex"} | terms)


def vouched(study, batch, table="t"):
    """The `source` of a contribution that a test builds itself."""
    return approve(study._identity, "contribute", study.id, table, batch.public_key)


def table(*values):
    return [{"x": value, "y": None} for value in values]


def total(study):
    return study.query("total").fetchall()[0]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
