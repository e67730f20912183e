from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.support.marks import long

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "path",
    [path if path.stem == "tour" else long(path) for path in sorted(ROOT.glob("notebooks/*.ipynb"))],
    ids=lambda path: path.stem,
)
def test_a_notebook_runs_cleanly_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=280)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    shown = [output.data for output in outputs if "data" in output]
    assert any("image/png" in data for data in shown)
    assert any("AND gates" in data.get("text/html", "") for data in shown)
    assert not any("<progress" in data.get("text/html", "") for data in shown)
