"""Each statistical function on a made-up cohort, whose numbers have about ten bits."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from covault.bench import PAPERS_PROTOCOL
from covault.bench.measurement import Measurement, scaled
from covault.bench.timing import loaded, timed
from covault.local import local
from covault_compiler.errors import Error

_NUMBERS = (*(f"x{i}" for i in range(10)), "y", "days")
SCHEMA = f"""CREATE TABLE t ({"".join(f"{x} INT NOT NULL CHECK ({x} BETWEEN 0 AND 1023), " for x in _NUMBERS)}
    died BOOLEAN NOT NULL, treated BOOLEAN NOT NULL, stage ENUM('I', 'II', 'III', 'IV') NOT NULL)"""
_FOLLOW_UP = "duration := 'days', event := 'died'"
CALLS = {
    "lm": f"(SELECT y, {', '.join(_NUMBERS[:10])} FROM t), outcome := 'y'",
    "glm": f"(SELECT died, {', '.join(_NUMBERS[:5])} FROM t), outcome := 'died', family := 'binomial'",
    "coxph": f"(SELECT days, died, x0, x1, x2 FROM t), {_FOLLOW_UP}",
    "survfit": f"t, {_FOLLOW_UP}, compare := 'treated'",
    "survdiff": f"t, {_FOLLOW_UP}, compare := 'treated'",
    "t_test": "t, outcome := 'y', compare := 'treated'",
    "wilcox_test": "t, outcome := 'y', compare := 'treated'",
    "chisq_test": "t, outcome := 'stage', compare := 'treated'",
    "table_one": "(SELECT treated, x0, x1, stage, died FROM t), compare := 'treated'",
}


def run(
    scale: float, protocol: str = PAPERS_PROTOCOL, workloads: Sequence[str] = (*CALLS,)
) -> Iterator[Measurement]:
    """Times the functions that `workloads` names."""
    if unknown := set(workloads) - set(CALLS):
        raise Error(f"there is no workload {min(unknown)!r}, only {', '.join(CALLS)}")
    rows = cohort(scale)
    with local() as vault:
        study = loaded(vault, SCHEMA, {"t": rows}, protocol)
        for name in workloads:
            yield timed(name, study, f"SELECT * FROM {name}({CALLS[name]})", len(rows))


def cohort(scale: float) -> pa.Table:
    """The same rows every time."""
    rows = max(scaled(10_000, scale), 100)
    random = np.random.default_rng(0)
    x, treated = random.normal(size=(10, rows)), random.random(rows) < 0.5
    risk = 0.5 * x[0] - 0.3 * x[1] - 0.4 * treated
    numbers = (
        *(500 + 150 * x),
        500 + 100 * (risk + random.normal(size=rows)),
        random.exponential(200 / np.exp(risk)),
    )
    columns = {name: values.clip(0, 1023).astype(int) for name, values in zip(_NUMBERS, numbers, strict=True)}
    died, stage = random.logistic(size=rows) < risk, random.choice(["I", "II", "III", "IV"], rows)
    return pa.table(columns | {"died": died, "treated": treated, "stage": stage})
