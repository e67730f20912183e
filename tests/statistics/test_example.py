"""examples/survival.py, which draws the README's picture."""

import runpy
from pathlib import Path

import pytest
import statsmodels.api as sm


@pytest.mark.long
def test_its_curves_follow_those_of_the_pooled_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/survival.py"))
    assert (tmp_path / "survival.png").exists()
    for size, group in example["cohort"].groupby("size"):
        pooled = sm.SurvfuncRight(group.days / 365.25, group.death)
        years, survival = [row[1:3] for row in example["result"].fetchall() if row[0] == size][10]
        assert survival == pytest.approx(pooled.surv_prob[pooled.surv_times <= years + 1e-9][-1], abs=0.01)
