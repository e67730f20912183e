"""The R package's own tests and its page of the manual, in real R against real parties."""

import os
import subprocess
import sys

import pytest
import tomli_w

from tests.support.marks import long
from tests.support.redis_server import require_command
from tests.test_manual import ROOT, blocks


@pytest.fixture(scope="module")
def rscript(tmp_path_factory):
    require_command("Rscript")
    library = tmp_path_factory.mktemp("library")
    subprocess.run(["R", "CMD", "INSTALL", "--no-test-load", "-l", library, ROOT / "r"], check=True)

    def run(code, **environment):
        environment |= {"R_LIBS": str(library), "RETICULATE_PYTHON": sys.executable}
        done = subprocess.run(
            ["Rscript", "-e", code], env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("locale", ["C.UTF-8", long("C")])
def test_the_package(rscript, vault, tmp_path, locale):
    file = tmp_path / "deployment.toml"
    file.write_text(tomli_w.dumps(vault.deployment.model_dump(mode="json", exclude_defaults=True)))
    code = f"testthat::test_dir('{ROOT}/r/tests/testthat', package = 'covault', load_package = 'installed')"
    assert "FAIL 0" in rscript(code, COVAULT_TEST_DEPLOYMENT=str(file), LC_ALL=locale, HOME=str(tmp_path))


def test_the_manuals_example(rscript, tmp_path):
    script = tmp_path / "example.R"
    expected = "with(subset(airquality, Wind < 5), as.vector(tapply(Ozone, Month, mean, na.rm = TRUE)))"
    script.write_text(blocks("r", "r")[0])
    assert "TRUE" in rscript(f"print(all.equal(source('{script}')$value$ozone, {expected}))")
