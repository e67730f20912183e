"""No weighted sum of what a generated query shows is a total of fewer rows than the minimum.

Each aggregate is a sum over rows, so it is a vector with an entry for each row. A few rows can be isolated
exactly if some combination of the shown vectors is zero on all others.
"""

import os
import random
from itertools import combinations

import numpy as np
import pytest

from tests.privacy.clear import Study
from tests.support.marks import long

SIZE, SITES, PEOPLE = 3, 16, 48
SCHEMA = """CREATE TABLE t (
    site UTINYINT NOT NULL CHECK (site < 16), id UTINYINT NOT NULL, death BOOLEAN NOT NULL,
    stage TINYINT NOT NULL, age UTINYINT NOT NULL, lab UTINYINT
)"""
CONDITIONS = {
    "id < 24": lambda r: r["id"] < 24,
    "id <= 24": lambda r: r["id"] <= 24,
    "id >= 24": lambda r: r["id"] >= 24,
    "id > 25": lambda r: r["id"] > 25,
    "id <> 7": lambda r: r["id"] != 7,
    "id % 2 = 0": lambda r: r["id"] % 2 == 0,
    "death": lambda r: r["death"],
    "NOT death": lambda r: not r["death"],
    "death AND id > 3": lambda r: r["death"] and r["id"] > 3,
    "stage = 0": lambda r: r["stage"] == 0,
    "stage = 1": lambda r: r["stage"] == 1,
    "lab IS NULL": lambda r: r["lab"] is None,
    "lab > 6": lambda r: (r["lab"] or 0) > 6,
}
TOTALS = {
    "COUNT(*)": lambda r: 1,
    "COUNT(lab)": lambda r: r["lab"] is not None,
    "SUM(lab)": lambda r: r["lab"] or 0,
    "SUM(death)": lambda r: r["death"],
    "SUM(stage)": lambda r: r["stage"],
    "SUM(stage * stage)": lambda r: r["stage"] ** 2,
    "SUM(age)": lambda r: r["age"],
    "SUM(stage * death::INT)": lambda r: r["stage"] * r["death"],
    "SUM(death::INT + 0 * lab)": lambda r: r["death"] and r["lab"] is not None,
}
EXAMPLES = int(os.environ.get("COVAULT_EXAMPLES", 2))


def site_rows(site, rng):
    """Each kind of row is absent, rare, at the minimum or common."""

    def some():
        return set(rng.sample(range(PEOPLE), rng.choice([0, 1, 2, 3, 6, 16, 16, 24, 24, 46])))

    dead, second, third, untested = some(), some(), some(), some()
    return [
        {
            "site": site,
            "id": i,
            "death": i in dead,
            "stage": 2 if i in third else int(i in second),
            "age": rng.randrange(20, 90),
            "lab": None if i in untested else rng.randrange(1, 61),  # a 0 would look like no row
        }
        for i in range(PEOPLE)
    ]


def isolates_few(vectors):
    """Whether a combination of the vectors is nonzero in some rows, but fewer than SIZE."""
    matrix = np.array(vectors, float).T
    projection = matrix @ np.linalg.pinv(matrix, 1e-10)
    few = np.array(list(combinations(range(PEOPLE), SIZE - 1)))
    return np.linalg.eigvalsh(projection[few[:, :, None], few[:, None, :]]).max() > 1 - 1e-9


@pytest.mark.parametrize(
    "seed", [seed if seed < EXAMPLES else long(seed) for seed in range(max(EXAMPLES, 8))]
)
def test_what_is_shown_is_right_and_isolates_no_small_cell(seed):
    rng = random.Random(seed)
    sites = [site_rows(site, rng) for site in range(SITES)]
    totals, conditions = rng.sample(list(TOTALS), 3), [None, None, *rng.sample(list(CONDITIONS), 3)]
    items = [("COUNT(*)", None), *((rng.choice(totals), rng.choice(conditions)) for _ in range(5))]
    written = ", ".join(f"{total} FILTER (WHERE {test})" if test else total for total, test in items)
    study = Study([row for rows in sites for row in rows], SCHEMA, min_group_size=SIZE)
    answer = study.sql(f"SELECT {written} FROM t GROUP BY site ORDER BY site")
    at_risk = shown_in_all = 0
    for rows, values in zip(sites, answer, strict=True):
        vectors = [
            [TOTALS[total](row) * (not test or CONDITIONS[test](row)) for row in rows]
            for total, test in items
        ]
        shown = [(vector, value) for vector, value in zip(vectors, values, strict=True) if value is not None]
        assert all(sum(vector) == value for vector, value in shown), (written, rows[0]["site"])
        assert not isolates_few([vector for vector, _ in shown]), (written, rows[0]["site"], values)
        at_risk += isolates_few(vectors)
        shown_in_all += len(shown)
    assert at_risk and shown_in_all > SITES, "the case tests nothing"
