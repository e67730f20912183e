"""Each feature, as a call of the library and as a command."""

from functools import partial

import polars
import pyreadstat

import covault
from bench.interfaces.cohort import INDEX, PROTECTED, QUERIES, SCHEMA, TABLES, VIEW
from bench.interfaces.stopwatch import show
from covault.policy.protocols import protocol_of

_WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: polars.from_pandas(frame).write_excel(path),
    "dta": lambda frame, path: pyreadstat.write_dta(frame, str(path)),
    "sav": lambda frame, path: pyreadstat.write_sav(frame, str(path)),
}


def files(watch, setup, tables, longest):
    """The largest table, from each kind of file."""
    study = setup("files", SCHEMA)
    for kind, write in _WRITERS.items():
        write(tables["labs"], path := watch.folder / f"labs.{kind}")
        check = partial(study.contribute, "labs", path, dry_run=True)
        watch.row(f"dry run, {kind}", check, ("contribute", study.id, "labs", path, "--dry-run"), check)
    path = watch.folder / "labs.csv"
    watch.row("infer a schema", partial(covault.infer_schema, path, "labs"), ("infer-schema", path))
    first, again = (partial(study.contribute, "labs", path, label=label) for label in "12")
    watch.row("contribute", again, ("contribute", study.id, "labs", path, "--label", 3), first)
    skip = partial(again, if_repeated="skip")
    watch.row(
        "repeat that", skip, ("contribute", study.id, "labs", path, "--label", 3, "--if-repeated", "skip")
    )
    one, two, three = study.batches()
    watch.row("holds", partial(study.holds, one), ("holds", study.id, one.batch))
    watch.row("batches", study.batches, ("batches", study.id))
    person = int(tables["labs"]["id"].iloc[0])
    first, again = (partial(study.withdraw, batch, where={"id": person}) for batch in (one, two))
    watch.row(
        "withdraw one person", again, ("withdraw", study.id, three.batch, "--where", f"id={person}"), first
    )
    correct = partial(study.contribute, "labs", path, label="4", replaces=one)
    watch.row(
        "correct", correct, ("contribute", study.id, "labs", path, "--label", 5, "--replaces", two.batch)
    )
    one, two, three = study.batches()
    watch.row("withdraw", partial(study.withdraw, one), ("withdraw", study.id, two.batch))
    watch.row("evict", partial(study.evict, three))


def terms(watch, setup, tables, longest):
    study = setup("terms", SCHEMA, tables)
    (watch.folder / "terms.toml").write_text(
        f'name="typed"\nadhoc=true\nexpires="2999-12-31"\nschema="""{SCHEMA}"""'
    )
    watch.row("set up", partial(setup, "again", SCHEMA), ("setup", "terms.toml"))
    watch.row("read the terms", lambda: str(study.terms), ("terms", "terms"))
    watch.row("status", study.status, ("status", "terms"))
    watch.row(
        "invite",
        partial(study.invite, covault.Identity()),
        ("invite", "terms", covault.Identity().public_key),
    )
    relay = "https://relay.example.org"
    watch.row(
        "link", partial(study.link, "events", relay=relay), ("link", "terms", "events", "--relay", relay)
    )
    (watch.folder / "more.toml").write_text('queries={m="SELECT MAX(age) FROM people"}')
    watch.row(
        "amend",
        partial(study.amend, queries={"n": "SELECT COUNT(*) FROM labs"}),
        ("amend", "terms", "more.toml"),
    )
    first, second = study.amendments()
    watch.row("approve", partial(study.approve, first), ("approve", "terms", second.id))

    def widen():
        study.amend(schema="ALTER TABLE labs ADD COLUMN fasting BOOLEAN")
        study.sql("SELECT COUNT(fasting) FROM labs")

    watch.row("add a column, and query", widen)
    watch.row("log", study.log, ("log", "terms"))
    watch.row("jobs", study.jobs, ("jobs", "terms"))


def planning(watch, setup, tables, longest):
    study, sql, rows = setup("planning", SCHEMA, tables), QUERIES["join"], len(tables["people"])
    tables["people"].to_csv(sample := watch.folder / "people.csv", index=False)
    explain, estimate = partial(study.explain, sql), partial(study.estimate, sql, pairs=8)
    watch.row("explain", explain, ("explain", study.id, sql), explain)
    watch.row("estimate", estimate, ("estimate", study.id, sql, "--pairs", 8), estimate)
    sql = QUERIES["quartiles"]
    rehearse = partial(study.rehearse, sql, {"people": sample})
    watch.row("rehearse", rehearse, ("rehearse", study.id, sql, "--table", "people", sample), rehearse)
    watch.row(
        "dummy data", partial(study.dummy_data, rows), ("dummy-data", study.id, "dummy", "--rows", rows)
    )
    (watch.folder / "schema.sql").write_text(TABLES["people"])
    export = partial(
        covault.export,
        watch.folder / "a",
        sql,
        schema=TABLES["people"],
        rows={"people": rows},
        format="mp-spdz",
    )
    watch.row(
        "export",
        export,
        ("export", "mp-spdz", "b", sql, "--schema", "schema.sql", "--rows", f"people={rows}"),
    )
    result = study.sql(QUERIES["all rows"])
    for kind in ("csv", "parquet", "json", "xlsx"):
        save = partial(result.to_excel, watch.folder / "a.xlsx") if kind == "xlsx" else result.df
        watch.row(f"all rows to {kind}", save, ("query", study.id, QUERIES["all rows"], "-o", f"b.{kind}"))


def queries(watch, setup, tables, longest):
    study = setup("queries", SCHEMA, tables)
    for name, sql in QUERIES.items():
        _query(watch, name, study, sql, longest)


def protections(watch, setup, tables, longest):
    people = {"people": tables["people"]}
    budget = covault.Privacy(epsilon=100, delta=1e-6, unit={"people": "id"}, max_rows_per_unit=1)
    study = setup("budget", TABLES["people"], people, privacy=budget)
    _query(watch, "budget: means", study, PROTECTED, longest, epsilon=1)
    _query(watch, "budget: lm", study, QUERIES["lm"], longest, epsilon=1)
    study = setup("group size", TABLES["people"], people, min_group_size=5)
    _query(watch, "group size: means", study, PROTECTED, longest)
    _query(watch, "group size: table_one", study, QUERIES["table_one"], longest)
    study = setup("view", f"{TABLES['people']}; {VIEW}", people)
    watch.row("build a view", study.wait_for_views)
    _query(watch, "query the view", study, "SELECT SUM(n) FROM ages WHERE age > 60", longest)
    study = setup("index", f"{TABLES['events']}; {INDEX}", {"events": tables["events"]})
    if protocol_of(study.terms).uses_indexes:
        watch.row("build an index", study.wait_for_indexes)
    _query(watch, "look up a key", study, "SELECT event FROM events WHERE id = 57", longest)


def _query(watch, name, study, sql, longest, **options):
    results = []

    def run():
        results.append(study.sql(sql, max_seconds=longest, **options))
        results[-1].fetchall()

    def cost():
        stats = results[-1].stats
        return (
            f"{stats.and_gates / 1e6:,.1f} M gates, {stats.bytes_sent / 1e6:,.0f} MB, {stats.rounds:,} rounds"
        )

    flags = [part for option, value in options.items() for part in (f"--{option}", value)]
    try:
        watch.row(name, run, ("query", study.id, sql, *flags), run, cost)
    except covault.TooCostly:
        plan = study.explain(sql, **options)
        show(name, f"  not run: {plan.and_gates / 1e6:,.0f} M gates, {plan.seconds:,.0f} s by its plan")
    except covault.NoEstimate:
        show(name, "  no estimate on so few rows")
