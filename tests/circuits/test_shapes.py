"""Each party's compilers have answered other questions before, and must still agree on a value's shape."""

import pytest

from covault_compiler.circuits import evaluate
from covault_compiler.circuits.values import Shape
from covault_compiler.sql.bind.binder import bind
from covault_compiler.sql.schema.create_table import parse_schema

SCHEMA = """CREATE TABLE t (
    a INT CHECK (a BETWEEN 0 AND 6), b INT NOT NULL CHECK (b BETWEEN 1 AND 100), c INT NOT NULL
)"""


@pytest.mark.parametrize("part", ["NULLIF(a % a, a)", "3 / (ABS(a) * COALESCE(a, 4))"])
def test_a_shape_does_not_depend_on_what_was_asked_before(part):
    # The part is read from a table where it stands alone, and computed where b is added to it.
    sql = f"SELECT {part} + b + c, CASE WHEN b > c THEN {part} ELSE 0 END FROM t"
    root = bind(parse_schema(SCHEMA), sql, public_values={}, list_lengths={}, today=0).root
    columns = dict(zip(root.child.outputs, map(Shape.of, root.child.table.columns), strict=True))

    def shapes(asked):
        evaluate._shape_of.cache_clear()
        evaluate._last_shaped.clear()
        return {ref: evaluate.shape_of(expression, columns) for ref, expression in asked}

    assert shapes(root.columns) == shapes(reversed(root.columns))
