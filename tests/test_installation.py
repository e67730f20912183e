"""CoVault as strangers install it: whole, or as a client without servers or a compiler."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from covault.encoding.settings import toml_text
from tests.support.parties import new_class
from tests.web.conftest import chromium, device  # noqa: F401

ROOT = Path(__file__).parents[1]
SERVERS = (
    "fastapi starlette uvicorn redis nacl distributed IPython matplotlib pandas polars prometheus_client"
)
CLIENT = """
import covault, sys
study = covault.connect("deployment.toml", "me.key").open(sys.argv[1])
study.contribute("t", "rows.csv")
assert study.query("total").fetchall() == [(4, 16)]
try:
    covault.local()
except covault.Error as error:
    print(error)
"""


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def use_as_client(python, vault, folder, prelude=""):
    (folder / "deployment.toml").write_text(toml_text(vault.deployment))
    (folder / "rows.csv").write_text("x,y\n10,\n")
    vault.identity.save(folder / "me.key")
    assert "the extra [party]" in run(python, "-c", prelude + CLIENT, new_class(vault).id, cwd=folder)


def test_a_client_needs_no_server_no_engine_and_nothing_of_unix(vault, tmp_path):
    absent = [*SERVERS.split(), "covault._native", "fcntl", "termios", "resource", "pwd", "grp"]
    prelude = f"""
import os, select, signal, sys
sys.modules.update(dict.fromkeys({absent}))
del os.killpg, os.fork, os.getuid, select.poll, signal.SIGKILL
"""
    use_as_client(sys.executable, vault, tmp_path, prelude)


def installed(folder, requirement, **environment):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/pip", "install", "--quiet", requirement, cwd=folder, **environment)
    return folder / "env/bin"


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """An sdist, and a wheel made from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(installed(folder, "build") / "python", "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return {"sdist": next(folder.glob("*.tar.gz")).as_uri(), "wheel": next(folder.glob("*.whl")).as_uri()}


def use_the_web_demo(command, folder, device):  # noqa: F811
    with subprocess.Popen([command, "demo", "--web"], cwd=folder, stdout=subprocess.PIPE, text=True) as demo:

        def line_with(text):
            return next(line.strip() for line in demo.stdout if text in line)

        try:
            form, upload = line_with("http://"), line_with("http://")
            tab = device().open(form).agree()
            tab.pick("How was your week?", "Good")
            tab.fill("How many hours", "7.5")
            tab.pick("Did you exercise", "Yes")
            tab.press("Send my answers")
            tab.is_at("Your answers are in")
            assert line_with("7.5").split()[:2] == ["good", "1"]
            tab = device().open(upload).agree()
            tab.choose_file("Drop a CSV", folder / "covault-sample-visits.csv")
            tab.press("Send")
            assert line_with("by_region").endswith("from 1 contribution")
        finally:
            demo.send_signal(signal.SIGINT)
        assert line_with("The demo has ended") and demo.wait() == 0


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demos_and_the_readme_run_from_an_empty_environment(source, request, tmp_path, device):  # noqa: F811
    # Older pips want a host in the URL.
    url = (
        f"git+file://localhost{ROOT}" if source == "git" else request.getfixturevalue("distributions")[source]
    )
    programs = installed(tmp_path, f"covault[party] @ {url}")
    assert "AND gates" in run(programs / "covault", "demo", cwd=tmp_path)
    use_the_web_demo(programs / "covault", tmp_path, device)
    run(programs / "pip", "install", "--quiet", "covault[notebook]", cwd=tmp_path)
    shutil.copy(ROOT / "examples/visits.csv", tmp_path)
    readme = re.search("```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert "north  3  475.166667" in run(programs / "python", "-c", readme, cwd=tmp_path)


@pytest.mark.long
def test_a_machine_without_a_compiler_gets_a_client(distributions, vault, tmp_path):
    programs = installed(tmp_path, distributions["sdist"], CXX="/bin/false", PIP_NO_CACHE_DIR="1")
    assert not list(tmp_path.glob("env/**/covault/_native*.so"))
    assert not set(SERVERS.lower().split()) & set(run(programs / "pip", "list", cwd=tmp_path).lower().split())
    use_as_client(programs / "python", vault, tmp_path)
