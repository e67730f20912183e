"""Statistics as users get them: from real parties, in the terms, as charts, as a paper's table and in Excel."""

import datetime
from decimal import Decimal

import matplotlib
import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from python_calamine import CalamineWorkbook

import covault
from tests.statistics.test_protected_regression import people
from tests.support.marks import long

matplotlib.use("agg")

SCHEMA = """CREATE TABLE t (id INT PRIMARY KEY, age UTINYINT CHECK (age <= 120), smoker BOOLEAN, died BOOLEAN,
    days USMALLINT CHECK (days < 2000), ward ENUM('=1+1', '$b$'))"""
QUERIES = {
    "risk": "FROM glm((SELECT died, smoker FROM t), outcome := 'died', family := 'binomial', iterations := 5)",
    "mean": "FROM lm((SELECT age FROM t), outcome := 'age')",
    "curves": "FROM survfit(t, duration := 'days', event := 'died', compare := 'smoker')",
    "baseline": "FROM table_one((SELECT smoker, age, ward FROM t), compare := 'smoker')",
}
ROWS = people(60)[["id", "age", "smoker", "died", "days"]].assign(ward=["=1+1", "$b$", None] * 20)


def sheet(path, name):
    return CalamineWorkbook.from_path(path).get_sheet_by_name(name, load_merged_cells=False).to_python()


def set_up(vault, name, **terms):
    return vault.setup(name, schema=SCHEMA, queries=QUERIES, expires="2099-12-31", **terms)


@pytest.fixture(scope="module")
def study(vault):
    yield set_up(vault, "statistics", adhoc=True)
    pyplot.close("all")


@pytest.mark.parametrize("protocol", ["malicious", *map(long, ("dualex", "semi-honest", "three-party"))])
def test_a_fit_under_each_protocol(vault, protocol):
    study = set_up(vault, f"fit under {protocol}", protocol=protocol)
    study.contribute("t", ROWS)
    ours, theirs = study.query("risk").df(), sm.Logit(ROWS.died, sm.add_constant(ROWS.smoker * 1)).fit(disp=0)
    assert list(ours.term) == ["(Intercept)", "smokerTRUE"]
    assert np.allclose(ours[["estimate", "std_error"]], np.c_[theirs.params, theirs.bse], atol=2e-4)


def test_default_parties_add_noise_and_apply_the_minimum(vault):
    privacy = covault.Privacy(epsilon=100, unit={"t": "id"}, max_rows_per_unit=1)
    noisy = vault.setup("noisy fit", schema=SCHEMA, adhoc=True, expires="2099-12-31", privacy=privacy)
    sized = vault.setup("sized fit", schema=SCHEMA, adhoc=True, expires="2099-12-31", min_group_size=10)
    for study in (noisy, sized):
        study.contribute("t", ROWS)
    result = noisy.sql(QUERIES["mean"], epsilon=60)
    assert 0 < abs(result.df().estimate[0] - ROWS.age.mean()) < 10 and noisy.budget.epsilon == 40
    assert any("intervals include it" in note for note in result.notes)
    with pytest.raises(covault.BudgetExceeded):
        noisy.sql(QUERIES["mean"], epsilon=60)
    with pytest.raises(covault.NoEstimate, match="minimum group size of 10"):
        sized.sql("FROM lm((SELECT age FROM t WHERE id < 9), outcome := 'age')")


def test_paillier_refuses_them_at_setup(vault):
    with pytest.raises(covault.Error, match="aillier"):
        vault.setup(
            "paillier fit",
            schema="CREATE TABLE t (age UTINYINT)",
            queries={"mean": QUERIES["mean"]},
            protocol="paillier",
            expires="2099-12-31",
        )


def test_the_terms_say_what_each_computes(study):
    words = " ".join(str(study.terms).replace("\n! ", " ").split())
    assert (
        "risk returns aggregates. It computes the coefficients of a logistic regression of died on smoker."
        in words
    )
    assert "a survival curve over the time days until the event died for each group of smoker." in words
    assert "curves can return values of days from individual rows" in words
    assert "the counts, means and quartiles of age, ward for each group of smoker." in words


def test_a_forest_plot_leaves_the_intercept_out_and_can_show_ratios(study):
    result = study.rehearse("risk", ROWS)
    _, (_, estimate, _, _, _, low, high, *_) = result.fetchall()
    for axes, scale in ((result.plot(), np.array), (result.plot(kind="ratios"), np.exp)):
        assert [label.get_text() for label in axes.get_yticklabels()] == ["smokerTRUE"]
        assert np.allclose(axes.collections[0].get_segments()[0][:, 0], scale([low, high]))
        assert np.allclose([line.get_xdata()[0] for line in axes.lines], scale([0, estimate]))
    with pytest.raises(covault.Error, match="needs a column named time"):
        result.plot(kind="survival")


def test_survival_is_drawn_as_steps_with_bands(study):
    result = study.rehearse("curves", ROWS)
    axes, curve = result.plot(), result.df().query("smoker")
    assert [text.get_text() for text in axes.get_legend().texts] == ["false", "true"] and len(
        axes.collections
    ) == 2
    assert axes.lines[1].get_drawstyle() == "steps-post" and axes.get_xlim()[0] == 0
    assert np.allclose(axes.lines[1].get_xydata(), [[0, 1], *curve[["time", "survival"]].values])


def test_noisy_cells_get_error_bars(vault):
    privacy = covault.Privacy(epsilon=1, unit={"t": "id"}, max_rows_per_unit=1)
    study = vault.setup("error bars", schema=SCHEMA, adhoc=True, expires="2099-12-31", privacy=privacy)
    study.contribute("t", ROWS)
    result = study.sql(
        "SELECT COALESCE(smoker, FALSE)::INT AS smoker, COUNT(*) AS n FROM t GROUP BY 1", epsilon=1
    )
    for axes in (result.plot(), result.plot(kind="line")):
        assert [
            tuple(bar[:, 1]) for bar in axes.collections[0].get_segments()
        ] == result.intervals().fetchall()
        assert "95% intervals" in axes.get_title("right")


def test_table_one_reads_as_in_a_paper(study, tmp_path):
    result, smokers = study.rehearse("baseline", ROWS), ROWS[ROWS.smoker]
    result.to_excel(tmp_path / "table.xlsx")
    header, *lines = sheet(tmp_path / "table.xlsx", "Table 1")
    cells, wards = {line[0].strip(): line[2] for line in lines}, smokers.ward.value_counts()
    assert header == ["", "smoker: false", "smoker: true"]
    assert cells["mean (SD)"] == f"{smokers.age.mean():.1f} ({smokers.age.std():.1f})"
    assert cells["=1+1"] == f"{wards['=1+1']} ({100 * wards['=1+1'] / wards.sum():.1f})"
    assert cells["missing"] == str(smokers.ward.isna().sum())
    assert cells["mean (SD)"] in str(result) and cells["mean (SD)"] in result._repr_html_()


def test_excel_gets_text_as_text_and_nothing_that_it_would_round(study, tmp_path):
    cells = {
        "'=1+1'": "=1+1",
        "12": 12,
        "1.25": 1.25,
        "TRUE": True,
        "NULL::INT": "",
        "1234567890123456789": "1234567890123456789",
        "DATE '2024-02-29'": datetime.date(2024, 2, 29),
        "DATE '1899-01-01'": "1899-01-01",
        "TIMESTAMP '2024-01-01 10:00:00.000001'": "2024-01-01 10:00:00.000001",
    }
    path = tmp_path / "result.xlsx"
    study.rehearse(f'SELECT {", ".join(cells)}, COUNT(*) AS "=n" FROM t', ROWS).to_excel(path)
    header, row = sheet(path, "Result")
    assert row == [*cells.values(), Decimal(60)] and header[-1] == "=n"
    assert "1 row" in sheet(path, "Notes")[-1][0] and path.stat().st_mode & 0o077 == 0
