"""Arrow values as a table to show."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from covault.client.display.figures import value_text
from covault.wording.document import Grid


def is_number(type: pa.DataType) -> bool:
    """Whether an Arrow type holds integers, floats or decimals."""
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type))


def value_grid(schema: pa.Schema, rows: Iterable[Sequence[Any]]) -> Grid:
    """Rows of values as a table, with the numbers aligned right."""
    columns = [_column_texts(column) for column in zip(*rows, strict=True)]
    numbers = [index for index, type in enumerate(schema.types) if is_number(type)]
    return Grid(schema.names, list(zip(*columns, strict=True)), numbers)


def _column_texts(values: Sequence[Any]) -> list[str | None]:
    """Floats get the places that show six digits of the smallest, so that their points line up."""
    floats = [Decimal(f"{x:.6g}") for x in values if isinstance(x, float)]
    if not floats:
        return list(map(value_text, values))
    if all(x.is_finite() and -5 < x.adjusted() < 15 for x in floats):
        places = max(max(-int(x.as_tuple().exponent), 1) for x in floats)
        return [None if x is None else f"{x:.{places}f}" for x in values]
    return [None if x is None else f"{x:.6g}" for x in values]
