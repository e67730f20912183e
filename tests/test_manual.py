"""The manual's examples run as written, and its links lead somewhere.

The README's example is in test_end_to_end.py, the command's in cli/ and the rehearsal's in deploy/.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import covault
from covault.cli import main
from covault_compiler.sql.schema.create_table import parse_schema
from tests.export.evaluator import run as evaluate

ROOT = Path(__file__).parents[1]
PAGES = {
    path.stem: path
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
}


def blocks(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page].read_text(), re.S)


def run(examples, **variables):
    assert examples
    for example in examples:
        exec(example, variables)
    return variables


@pytest.fixture
def examples(monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))


@pytest.fixture
def local(vault, monkeypatch, examples):
    monkeypatch.setattr("covault.local", lambda: covault.connect(vault.deployment, vault.identity))


def test_the_home_page(local):
    assert [row[0] for row in run(blocks("index"))["result"].fetchall()] == ["north", "south", "east", "west"]


def test_the_library(local):
    assert run(blocks("library"))["result"].fetchall()[0][:2] == ("north", 3)


def test_statistics(local):
    assert [row[0] for row in run(blocks("statistics"))["result"].fetchall()] == [
        "(Intercept)",
        "age",
        "smokerTRUE",
    ]


def test_contributing_data(vault, examples):
    study = vault.setup("manual", schema=Path("visits.sql").read_text(), adhoc=True, expires="2099-12-31")
    assert run(blocks("data"), covault=covault, study=study)["receipt"].rows == 12


def test_contributing_from_a_browser(local):
    names = run(blocks("browser"))
    assert (names["form"].people, names["upload"].upload) == (500, True)


def test_amendments(local):
    assert [entry.kind for entry in run(blocks("amendments"))["log"]] == [
        "invitation",
        "amendment",
        "query",
        "query",
    ]


def test_a_budget(local):
    variables = run(blocks("privacy"))
    assert len(variables["result"]) == 4 and variables["study"].budget.epsilon == 1.5
    margin = re.search(r"`n` is within ±\d+", PAGES["privacy"].read_text())[0].replace("`", "")
    assert any(note.startswith(f"{margin} ") for note in variables["result"].notes)


def test_paillier(local):
    assert sorted(row[:2] for row in run(blocks("paillier"))["result"].fetchall()) == [(1, 6), (2, 6)]


def test_a_public_table(vault):
    assert "conditions" in run(blocks("sql"), vault=vault)["study"].terms.public_tables


def test_the_sql_pages_first_query(vault, examples):
    query, schema = blocks("sql", "sql")[:2]
    study = vault.setup("manual's SQL", schema=schema, adhoc=True, expires="2099-12-31")
    assert study.rehearse(query, "visits.csv", {"min_age": 65}).fetchall()[0][:2] == ("north", 3)


def test_the_query_on_an_index(vault):
    schema, query = blocks("indexes", "sql")
    study = vault.setup("manual's index", schema=schema, adhoc=True, expires="2099-12-31", protocol="dualex")
    rows = [{"epoch": epoch, "did1": device, "did2": 9} for epoch in (335, 336) for device in (1, 2, 3)]
    assert study.rehearse(query, rows, {"devices": [1, 3]}).fetchall() == [(2,)]


def test_a_view(vault, examples):
    study = vault.setup("manual's view", schema=blocks("views", "sql")[0], adhoc=True, expires="2099-12-31")
    Path("monday.csv").write_text("day,shop,cents\n2030-01-07,1,250\n2030-01-07,1,100\n")
    run(blocks("views")[:1], study=study)
    assert study.sql("SELECT shop, cents FROM takings").fetchall() == [(1, 350)]


def test_exporting(examples):
    for line in blocks("export", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    export, decode = blocks("export")
    run([export])
    assert run([decode], covault=covault, output=evaluate(Path("circuit"))[0])["result"].fetchall() == [(8,)]


def test_each_page_has_a_name_of_its_own():
    assert len(PAGES) == 2 + len(list(ROOT.glob("docs/**/*.md")))


def test_every_schema_is_accepted():
    schemas = [sql for page in PAGES for sql in blocks(page, "sql") if sql.startswith("CREATE TABLE")]
    assert len(schemas) > 3 and all(parse_schema(sql).tables for sql in schemas)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}, (
                name
            )
