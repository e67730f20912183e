"""A person with a phone, from the link to coming back."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from urllib.parse import urlsplit

from playwright.sync_api import expect

import covault
from tests.web.studies import AGES, SURVEY, answer, new_study, rows_of


def test_answering(vault, device):
    study, phone = new_study(vault, SURVEY), device()
    link = study.link("answers")
    tab = phone.open(link.url)
    tab.says("Study office", "what helps people to sleep", "can read every row", "2099")
    tab.review("consent")
    tab.press("Continue")
    tab.says("Tick the box")
    tab.page.get_by_text("Read the full terms").click()
    tab.says("How the rows are protected", "CREATE TABLE answers")
    tab.review("terms")
    tab.agree().is_at("Your sleep")
    expect(tab.page.get_by_role("heading", level=1)).to_be_focused()
    region = tab.page.get_by_role("radiogroup", name="Where do you live?")
    expect(region).to_contain_text("Not secret")
    tab.review("form")

    tab.fill("How old", "17")
    tab.fill("Hours", "7.25")
    tab.fill("Remark", "é" * 13)
    tab.page.get_by_label("last bad night").press_sequentially("03")  # which must not pass for no answer
    tab.press("Send my answers")
    expect(region.get_by_role("radio").first).to_be_focused()
    expect(tab.page.get_by_label("How old")).to_have_accessible_description(
        "A whole number from 18 to 110. That is outside the range."
    )
    tab.says("date is unfinished", "Please check 6 answers")
    tab.review("form-errors")

    tab.pick("Where do you live?", "The south")
    tab.pick("rested", "No")
    tab.pick("your day", "4")
    for label, text in {
        "How old": "43",
        "Hours": "7,5",
        "bad night": "2024-02-29",
        "Remark": "Zürich ",
    }.items():
        tab.fill(label, text)
    tab.fill("get up", "2024-03-01T06:45")
    tab.page.get_by_text("See exactly").click()
    tab.says("south", "2024-03-01 06:45:00")
    tab.review("exactly")
    assert "Zürich" in tab.kept()
    tab.page.reload()
    tab.button("Send my answers").dblclick()
    tab.is_at("Your answers are in")
    tab.review("receipt")

    night, woke = date(2024, 2, 29), datetime(2024, 3, 1, 6, 45)
    assert rows_of(study, "SELECT * FROM answers") == [
        ("south", 43, False, 4, Decimal("7.5"), night, woke, None, "Zürich")
    ]
    assert "Zürich" not in tab.kept() and "2024-02-29" not in tab.kept()
    assert {urlsplit(url).netloc for url in phone.requests} == {urlsplit(link.url).netloc}
    assert not any("upload" in url or "worker" in url for url in phone.requests)


def test_times_of_day_and_instants(vault, device):
    schema = "CREATE TABLE answers (woke TIME CHECK (woke >= TIME '04:00'), seen TIMESTAMPTZ)"
    study = new_study(vault, schema)
    tab = device(timezone_id="America/New_York").open(study.link("answers").url).agree()
    tab.fill("Woke", "03:59")
    tab.fill("Seen", "2024-11-03T01:30")
    tab.press("Send my answers")
    tab.says("from 04:00 onwards", "outside the range", "America/New York", "The clocks were changed")
    tab.fill("Woke", "06:45")
    tab.fill("Seen", "2024-07-01T22:30")
    tab.press("Send my answers")
    tab.is_at("Your answers are in")
    assert rows_of(study, "SELECT * FROM answers") == [(time(6, 45), datetime(2024, 7, 2, 2, 30, tzinfo=UTC))]


def test_the_keyboard_alone(vault, device):
    study = new_study(vault, AGES)
    tab = device().open(study.link("answers").url)
    keys = tab.page.keyboard
    tab.is_at("Sleep study")
    for key in ("Tab", "Tab", "Space", "Tab", "Enter"):
        keys.press(key)
    tab.is_at("Your answers")
    for key in ("Tab", "6", "1", "Enter"):
        keys.press(key)
    tab.is_at("Your answers are in")
    expect(tab.page.get_by_role("heading", level=1)).to_be_focused()
    assert rows_of(study) == [(61,)]


def test_coming_back(vault, device, tmp_path):
    study = new_study(vault, AGES, adhoc=False, queries={"ages": "SELECT age FROM answers ORDER BY age"})
    link = study.link("answers", people=2)
    tab = answer(device().open(link.url).agree(), 30)
    receipt = tab.save("Save the receipt", tmp_path)

    # A tab that is left open on another device must not withdraw a batch that has since been replaced.
    stale = device().open(link.url.partition("#")[0])
    stale.review("start", simulated=False)
    stale.choose_file("Open a saved receipt", receipt)
    stale.press("Withdraw")

    # The next person at the same phone sees nothing of the first, and cannot touch their answer.
    tab.press("Forget on this device")
    tab.review("forget")
    tab.press("Yes, forget")
    tab.is_at("forgotten")
    assert study.id not in tab.kept()
    tab.press("Start again")
    answer(tab.agree(), 40)
    tab.page.goto(link.url.partition("#")[0])

    tab.choose_file("Open a saved receipt", receipt)
    tab.says("This browser has another receipt")

    laptop = device().open(link.url)
    laptop.is_at("used up")
    laptop.review("used-up")
    laptop.choose_file("Open a saved receipt", __file__)
    laptop.says("not a receipt")
    laptop.choose_file("Open a saved receipt", receipt)
    laptop.press("Correct")
    answer(laptop, 31)
    assert rows_of(study) == [(31,), (40,)]
    stale.press("Yes, withdraw")
    stale.says("corrected or withdrawn meanwhile")

    study.amend(queries={"oldest": "SELECT MAX(age) FROM answers"})
    laptop.page.reload()
    laptop.says("asks to change its terms")
    laptop.review("receipt-amendment")
    laptop.press("Read change 1")
    laptop.review("amendment")
    laptop.press("Approve the change")
    laptop.is_at("approved")
    assert study.query("oldest", approved_only=True).fetchall() == [(31,)]

    laptop.press("how the data has been used")
    laptop.says("run 2 queries", "SELECT MAX(age)", "proposed change 1", "made a link for 2 people")
    laptop.review("log")
    assert covault.Log.load(laptop.save("Save the log", tmp_path), study.log().keys) == study.log()

    link.revoke()
    laptop.page.go_back()
    laptop.page.reload()
    laptop.says("cancelled")
    expect(laptop.button("Correct")).to_have_count(0)
    laptop.press("Withdraw")
    laptop.review("withdraw")
    laptop.press("Yes, withdraw")
    laptop.is_at("Withdrawn")
    assert rows_of(study) == [(40,)]
    assert json.loads(receipt.read_text())["format"] == 1


def test_two_tabs(vault, device):
    study, phone = new_study(vault, AGES), device()
    url = study.link("answers", people=5).url
    tabs = [phone.open(url).agree() for _ in range(2)]
    for age, tab in enumerate(tabs, 20):
        tab.fill("Age", str(age))
    # Both are pressed before either has heard of the other.
    at = tabs[0].page.evaluate("Date.now() + 300")
    for tab in tabs:
        tab.button("Send my answers").evaluate(
            "(it, at) => setTimeout(() => it.click(), at - Date.now())", at
        )
    for tab in tabs:
        expect(tab.page.get_by_text("Thank you").or_(tab.button("Replace them"))).to_be_enabled()
    [(first,)] = rows_of(study)
    late = tabs[21 - first]
    late.review("two-tabs")
    late.press("Replace them with these")
    late.is_at("Your answers are in")
    assert rows_of(study) == [(41 - first,)]

    late.press("Forget on this device", "Yes, forget")
    tabs[first - 20].is_at("forgotten")


def test_equal_answers_in_a_diary_both_count(vault, device):
    study = new_study(vault, AGES, contributors="anyone")
    tab = answer(device().open(study.link("answers", answers=2).url).agree(), 50)
    tab.press("Answer again")
    answer(tab, 50).page.reload()
    expect(tab.page.get_by_role("heading", name="Receipt")).to_have_count(2)
    expect(tab.button("Answer again")).to_have_count(0)
    assert rows_of(study) == [(50,), (50,)]


def test_links_that_take_nothing(vault, device):
    study, phone = new_study(vault, AGES), device()
    link, other = study.link("answers"), study.link("answers")
    tab = phone.open(link.url[:-20])
    tab.is_at("This link is damaged")
    tab.review("damaged", simulated=False)
    elsewhere = study.link("answers", page=link.url.partition("/#")[0], relay="http://127.0.0.1:1")
    tab.page.goto(elsewhere.url)
    tab.is_at("does not belong to this page")

    tab.page.goto(link.url)
    tab.agree().fill("Age", "70")
    link.revoke()
    tab.press("Send my answers")
    tab.says("This link has been cancelled")
    tab.page.reload()
    tab.is_at("This link has been cancelled")
    assert rows_of(study) == []
    study.close_early()
    tab.page.goto(other.url)
    tab.is_at("This study has closed")


def test_the_terms_stay_text(vault, device):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    schema = f"""CREATE TABLE answers (mood ENUM('{markup}', 'b'), constructor INT);
        COMMENT ON TABLE answers IS '{markup}'; COMMENT ON COLUMN answers.mood IS '{markup}\n{"w" * 200}'"""
    study = new_study(vault, schema, name=markup, purpose=f"{markup}\u202e", contact="javascript:alert(1)")
    tab = device().open(study.link("answers").url)
    tab.is_at(markup)
    tab.says("\\u202e")
    expect(tab.page.locator("main :is(img, b, a)")).to_have_count(0)
    tab.agree().pick(markup, markup)
    expect(tab.page.locator("main :is(img, b, a)")).to_have_count(0)
    tab.review("markup")
    tab.press("Send my answers")
    tab.is_at("Your answers are in")
    assert rows_of(study, "SELECT * FROM answers") == [(markup, None)]
