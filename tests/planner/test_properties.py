"""Set COVAULT_EXAMPLES to search for longer."""

import os
from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from covault_compiler.planner.query import Tuning
from covault_compiler.program.cost_model import CostModel
from tests.oracle import SHUFFLING, check, run
from tests.planner.strategies import cases

EXAMPLES = int(os.environ.get("COVAULT_EXAMPLES", 40))
ALGORITHMS = [
    "one-hot",
    "one-hot by partition",
    "few groups",
    "scan",
    "sort",
    "top-k",
    "compact",
    "leave gaps",
    "project last",
    "select by digits",
    "count values",
]
TUNINGS = st.builds(
    Tuning,
    st.sampled_from([1 << 22, 1500, 300]),
    st.lists(st.sampled_from(ALGORITHMS), max_size=3, unique=True).map(tuple),
    cost_model=st.sampled_from([CostModel(), SHUFFLING]),
)
quick = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@settings(quick, max_examples=EXAMPLES)
@given(cases(), TUNINGS, st.sampled_from([None, 3, 11]))
def test_answers_are_duckdbs(case, tuning, batch):
    check(case, tuning, batch)


@settings(quick, max_examples=EXAMPLES // 3)
@given(cases(), TUNINGS, st.randoms(use_true_random=False), st.booleans())
def test_result_bits_do_not_depend_on_storage_order(case, tuning, random, unordered):
    if unordered and case.sorted_by:
        # Without its ORDER BY, a LIMIT is all ties.
        head, _, rest = case.sql.rpartition(" ORDER BY ")
        case = replace(case, sql=head + "".join(rest.partition(" LIMIT ")[1:]))
    shuffled = replace(case, rows=random.sample(case.rows, len(case.rows)))
    (plan, bits), (other_plan, other_bits) = run(case, tuning), run(shuffled, tuning)
    assert np.array_equal(_planes(plan, bits), _planes(other_plan, other_bits))


def _planes(plan, bits):
    width = plan.output.table.width + len(plan.output.alarms)
    parts = zip(plan.output.segments, bits, strict=True)
    return np.hstack(
        [np.unpackbits(b, count=width * s.rows, bitorder="little").reshape(width, -1) for s, b in parts]
    )
