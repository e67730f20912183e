"""Results as data frames, in the types that DuckDB would give."""

from importlib import import_module
from typing import Any

import pyarrow as pa

from covault.encoding.rows import python_rows
from covault.system.extras import NotInstalled
from covault.system.loading import loading
from covault_compiler.errors import Error
from covault_compiler.sql.types import Column, Kind, Table

EXACT_FLOATS = 1 << 53


def optional(module: str, use: str) -> Any:
    """Imports a module that CoVault does not require, or says how to install it."""
    package = module.partition(".")[0]
    try:
        with loading():
            return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise NotInstalled(f"{use} needs {package}. Install it with: pip install {package}") from None


def to_pandas(layout: Table, rows: pa.Table) -> Any:
    """The rows as a pandas frame. Columns that share a name are told apart."""
    pandas = optional("pandas", "df()")
    columns = [_series(pandas, *pair) for pair in zip(layout.columns, rows.columns, strict=True)]
    return pandas.DataFrame(dict(zip(unique_names(rows.column_names), columns, strict=True)))


def to_polars(layout: Table, rows: pa.Table) -> Any:
    """The rows as a Polars frame. Columns that share a name are told apart."""
    polars = optional("polars", "pl()")
    arrays = [_for_polars(*pair) for pair in zip(layout.columns, rows.columns, strict=True)]
    return polars.DataFrame(pa.table(arrays, unique_names(rows.column_names)))


def unique_names(names: list[str]) -> list[str]:
    """A repeated name gets a number: n, n_1, n_2."""
    taken: dict[str, str] = {}
    for name in names:
        free, number = name, 0
        while free.lower() in taken:
            number += 1
            free = f"{name}_{number}"
        taken[free.lower()] = free
    return list(taken.values())


def _series(pandas: Any, column: Column, array: pa.ChunkedArray) -> Any:
    kind = column.type.kind
    if pa.types.is_list(array.type):
        return array.to_pandas()
    if kind is Kind.INTEGER and (column.type.size > 64 or pa.types.is_decimal(array.type)):
        values = python_values(column, array)
        # DuckDB gives floats even where they lose digits.
        exact = all(abs(value) <= EXACT_FLOATS for value in values if value)
        return pandas.Series(values, dtype=float if exact else object)
    if kind is Kind.DECIMAL:
        # Arrow's direct cast is not correctly rounded.
        return array.cast(pa.string()).cast(pa.float64()).to_pandas()
    if kind is Kind.DATE:
        return array.cast(pa.timestamp("us")).to_pandas()
    if kind is Kind.UUID:
        return pandas.Series(python_values(column, array), dtype=object)
    if kind in (Kind.INTEGER, Kind.BOOLEAN) and array.null_count:
        name = "boolean" if kind is Kind.BOOLEAN else str(array.type).replace("int", "Int").replace("u", "U")
        return array.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(name))
    return array.to_pandas()


def _for_polars(column: Column, array: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    is_list = pa.types.is_list(array.type)
    if pa.types.is_decimal256(array.type.value_type if is_list else array.type):
        raise Error(
            f"{column.name} has more than the 38 digits that Polars holds. Use fetchall() or arrow()."
        )
    if is_list:
        return array
    if column.type.kind is Kind.INTEGER and column.type.size > 64:
        return array.cast(pa.decimal128(38))
    if column.type.kind is Kind.UUID:
        return pa.array([value and str(value) for value in python_values(column, array)], pa.string())
    return array


def python_values(column: Column, array: pa.ChunkedArray) -> list[Any]:
    """One column, as `fetchall` gives it."""
    return [value for (value,) in python_rows(Table("", (column,)), pa.table([array], [column.name]))]
