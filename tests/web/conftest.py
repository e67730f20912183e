import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.redis_server import require_command
from tests.web.devices import Device

expect.set_options(timeout=30_000)

# This list replaces Playwright's own, so it repeats those that call out or disturb a test.
UNWANTED = (
    "OptimizationHints NetworkTimeServiceQuerying AimEnabled PreconnectToSearch LensOverlay MediaRouter Translate "
    "HttpsUpgrades HttpsFirstBalancedModeAutoEnable PaintHolding DestroyProfileOnBrowserClose "
    "AvoidUnnecessaryBeforeUnloadCheckSync AvoidCorsURLLoaderRestartOnRedirect "
    # Each window would start processes for a toolbar that nobody sees.
    "WebUIOmniboxPopup WebUIOmniboxAimPopup InitialWebUI WebUIReloadButton PreloadTopChromeWebUI "
    "SpareRendererForSitePerProcess"
)
# An emulated GPU draws more slowly than none.
FLAGS = ["--disable-gpu", "--disable-software-rasterizer", f"--disable-features={','.join(UNWANTED.split())}"]


# Not for the session, since Playwright holds the thread's event loop.
@pytest.fixture(scope="module")
def chromium():
    require_command("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def device(chromium):
    """Makes browsers that share nothing. A script's error, or a breach of the page's policy, fails the test."""
    made = []

    def new(**options):
        made.append(Device(chromium, **options))
        return made[-1]

    yield new
    for each in made:
        each.context.close()
    assert [fault for each in made for fault in each.faults] == []
