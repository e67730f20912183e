import gc
import os
import signal
import subprocess

import pytest

from tests.support import preloaded

subprocess.Popen = preloaded.Popen

# The tests already fill every core, and BLAS's idle threads spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# As in a party: planning makes millions of small objects, and each full collection would walk every module.
gc.set_threshold(50_000)

# A shell starts background jobs with SIGINT ignored, and some tests press Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Few tests that take long. Started last, they would leave a core idle.
SLOW = ("tests/cluster/", "tests/engine/test_builds.py", "tests/web/", "tests/r/", "tests/notebook/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs all of a file, and all of tests/cluster, so that their fixtures start once."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW))
    for item in items:
        file = item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group("cluster" if file.startswith("tests/cluster/") else file))


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test whose scripted cheat never acted has shown nothing, so it fails."""
    from tests.support.parties import scripted_steps

    try:
        outcome = yield
        idle = [step for proof, step in scripted_steps.items() if not proof.exists()]
        assert not idle, f"a scripted cheat never acted: {'; '.join(idle)}"
        return outcome
    finally:
        scripted_steps.clear()


@pytest.fixture(scope="session")
def vault():
    """Two honest parties with two worker pairs, for any test that only makes its own classes."""
    import covault

    with covault.local(workers=2) as shared:
        yield shared


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Parties that a test may kill, or make cheat."""
    from tests.support.parties import Scripted

    parties = Scripted(tmp_path_factory.mktemp("parties"))
    yield parties
    parties.close()


@pytest.fixture
def parties(scripted):
    yield scripted
    for role in list(scripted.processes):
        scripted.reform(role)
        if scripted.processes[role].poll() is not None:
            scripted.restart(role)
