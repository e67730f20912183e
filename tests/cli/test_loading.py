"""A command, and a service, load only what they use."""

import subprocess
import sys
from pathlib import Path

PARSER = {"sqlglot", "covault_compiler.sql.logical"}
ARROW = {"pyarrow"}
READERS = {"pyarrow.csv", "covault.client.data.sources"}
PLANNER = {"covault_compiler.planner", "covault_compiler.circuits", "covault_compiler.paillier"}
NEVER = {"pandas", "scipy", "rich", "fastapi", "covault._native"} | PLANNER

RUN = "from covault.cli import main; assert main() == 0"


def loaded(code, *arguments):
    listing = "print(*(name for name, module in sys.modules.items() if module), file=open('modules', 'w'))"
    subprocess.run([sys.executable, "-c", f"import sys; {code}; {listing}", *arguments], check=True)
    return set(Path("modules").read_text().split())


def test_each_command_leaves_out_what_it_does_not_use(new_class):
    study = new_class("CREATE TABLE t (x INT, s VARCHAR(4))")
    Path("rows.csv").write_text("x,s\n1,a\n")
    Path("rows.jsonl").write_text('{"x": 2, "s": "b"}\n{"x": 3}\n')
    query = ["query", study, "SELECT SUM(x) FROM t WHERE x > $least", "-p", "least=1"]
    for command, unused in [
        (["setup", "terms.toml"], ARROW),
        (["contribute", study, "t", "rows.csv", "--receipt", "receipt.json"], set()),
        (["contribute", study, "t", "rows.jsonl"], set()),
        (["status", study], PARSER | ARROW),
        (query, READERS),
        ([*query, "-o", "result.csv"], READERS),
        (["log", study], PARSER | ARROW),
        (["batches", study], ARROW),
        (["withdraw", study, "receipt.json"], PARSER | ARROW),
    ]:
        modules = loaded(RUN, *command)
        assert "covault.client.vault" in modules
        assert not modules & (NEVER | unused), command
    assert Path("result.csv").read_text().split()[1] == "5"


def test_services_that_compile_nothing_load_no_compiler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    services = (
        "covault.runtime.workers.worker, covault.party.third, covault.witness.server, covault.relay.app"
    )
    assert not loaded(f"import {services}") & (PARSER | PLANNER | ARROW)
