"""A browser, used as a person uses it: by what the controls are called."""

import json
import os
from pathlib import Path

from playwright.sync_api import expect

AXE = Path(__file__).parents[2] / "web/node_modules/axe-core/axe.min.js"
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}

_EVERYTHING_KEPT = """async () => {
    const asked = request => new Promise(resolve => request.onsuccess = () => resolve(request.result));
    const kept = [...Object.entries(localStorage), ...Object.entries(sessionStorage), document.cookie, history.state];
    for (const {name} of await indexedDB.databases()) {
        const database = await asked(indexedDB.open(name));
        for (const store of database.objectStoreNames)
            kept.push(await asked(database.transaction(store).objectStore(store).getAll()));
    }
    return kept;
}"""
_AXE_FINDS = """async options => (await axe.run({resultTypes: ["violations"], ...options})).violations
    .flatMap(({id, nodes}) => nodes.map(({html}) => `${id}: ${html}`))"""


class Device:
    def __init__(self, chromium, viewport=PHONE, **options):
        options.setdefault("reduced_motion", "reduce")  # or each wait draws a spinner sixty times a second
        self.context = chromium.new_context(viewport=viewport, locale="en-GB", **options)
        self.faults, self.requests = [], []
        self.context.on("weberror", lambda error: self.faults.append(str(error.error)))
        self.context.on("console", self._heard)
        self.context.on("request", lambda request: self.requests.append(request.url))

    def open(self, url):
        tab = Tab(self.context.new_page())
        tab.page.goto(url)
        return tab

    def _heard(self, message):
        if any(words in message.text for words in ("Content Security Policy", "Trusted")):
            self.faults.append(message.text)


class Tab:
    def __init__(self, page):
        self.page = page

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def press(self, *names):
        for name in names:
            self.button(name).click()

    def fill(self, label, text):
        self.page.get_by_label(label).fill(text)

    def pick(self, question, answer):
        self.page.get_by_role("radiogroup", name=question).get_by_label(answer).first.check()

    def choose_file(self, label, path):
        self.page.get_by_label(label).set_input_files(path)

    def save(self, button, folder):
        with self.page.expect_download() as saving:
            self.press(button)
        saving.value.save_as(path := folder / saving.value.suggested_filename)
        return path

    def agree(self):
        self.page.get_by_label("agree to take part").check()
        self.press("Continue")
        return self

    def is_at(self, heading):
        expect(self.page.get_by_role("heading", level=1)).to_contain_text(heading)

    def says(self, *texts):
        for text in texts:
            expect(self.page.get_by_role("main")).to_contain_text(text, use_inner_text=True)

    def skip_seconds(self, seconds):
        """So that a test need not sit out the time for which the page waits for a connection."""
        self.page.evaluate("skip => { const {now} = Date; Date.now = () => now() + skip }", 1000 * seconds)

    def kept(self):
        """All that the browser stores for the page, as text."""
        return json.dumps(self.page.evaluate(_EVERYTHING_KEPT), ensure_ascii=False)

    def review(self, name, simulated=True):
        """The screen fits a small phone, and axe-core finds nothing in it, light or dark.

        If COVAULT_SCREENS names a folder, its pictures go there.
        """
        page, size = self.page, self.page.viewport_size
        expect(page.get_by_text("Simulated servers.")).to_have_count(int(simulated))
        if not page.evaluate("'axe' in window"):
            page.evaluate(AXE.read_text())
        page.set_viewport_size(PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        for scheme, rules in (("dark", {"runOnly": ["color-contrast"]}), ("light", {})):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(_AXE_FINDS, rules) == []
            if folder := os.environ.get("COVAULT_SCREENS"):
                for kind, viewport in (("desktop", DESKTOP), ("phone", PHONE)):
                    page.set_viewport_size(viewport)
                    page.evaluate("scrollTo(0, 0)")
                    page.screenshot(path=f"{folder}/{name}-{kind}-{scheme}.png", full_page=True)
        page.set_viewport_size(size)
