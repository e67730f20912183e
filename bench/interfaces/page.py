"""The contribution page's features, in Chromium, from the click until the page says that it is done."""

import shutil

import polars
from playwright.sync_api import expect, sync_playwright

from bench.interfaces.cohort import SCHEMA
from bench.interfaces.stopwatch import show
from tests.web.devices import DESKTOP, Device


def page(watch, setup, tables, longest):
    study = setup("page", SCHEMA, adhoc=False, queries={"n": "SELECT COUNT(*) FROM labs"})
    expect.set_options(timeout=600_000)

    def timed(name, tab, heading, *buttons):
        seconds = watch.seconds(lambda: (tab.press(*buttons), tab.is_at(heading)))
        show(name, None, None, None, None, seconds, "")

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        _form(watch, timed, study, Device(chromium))
        _upload(watch, timed, study, Device(chromium, DESKTOP), tables["labs"])


def _form(watch, timed, study, device):
    url = study.link("events").url
    show("open a link", None, None, None, None, watch.seconds(lambda: device.open(url).agree()), "")
    tab = device.open(url).agree()
    for name, button in (("send a form", "Send my answers"), ("correct it", "my answers")):
        for label, text in (("Id", "1"), ("Days", "2"), ("Event", name)):
            tab.fill(label, text)
        timed(name, tab, "Your answers are in", button)
        if name == "send a form":
            tab.press("Correct")
    study.amend(queries={"m": "SELECT COUNT(*) FROM events"})
    tab.page.reload()
    tab.press("Read change 1")
    timed("approve", tab, "approved", "Approve the change")
    timed("withdraw the form", tab, "Withdrawn", "Withdraw", "Yes, withdraw")


def _upload(watch, timed, study, device, labs):
    tab = device.open(study.link("labs", upload=True).url).agree()
    tab.page.set_default_timeout(600_000)
    frame, send = polars.from_pandas(labs), f"Send {len(labs):,} rows"
    frame.write_csv(watch.folder / "page.csv")
    frame.with_columns(polars.col("days") + 1).write_excel(watch.folder / "page.xlsx")
    for kind, name in (("csv", "contribute"), ("xlsx", "correct")):
        path = watch.folder / f"page.{kind}"
        seconds = watch.seconds(
            lambda path=path: (tab.choose_file("Drop a CSV", path), tab.button(send).wait_for())
        )
        show(f"dry run, {kind}", None, None, None, None, seconds, "")
        timed(name, tab, "rows went in", send)
        tab.press("Replace" if kind == "csv" else "Withdraw one person")
    tab.page.get_by_role("checkbox", name="id").check()
    tab.page.get_by_role("textbox", name="Id").fill(str(labs["id"].iloc[0]))
    timed("withdraw one person", tab, "withdrawn", "Withdraw those rows")
