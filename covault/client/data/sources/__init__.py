"""Every kind of data that a source may hand over, as batches of cells."""

import os
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from covault.client.data.options import Options
from covault.client.data.sources.cells import Cells, Wanted
from covault.client.data.sources.delimited import read_delimited
from covault.client.data.sources.files import opened
from covault.client.data.sources.frames import read_pandas, read_stream
from covault.client.data.sources.gauge import Gauge
from covault.client.data.sources.objects import read_dicts, read_json
from covault.client.data.sources.parquet import read_parquet
from covault.system.loading import loading
from covault_compiler.errors import DataError


def read_cells(
    data: Any, wanted: Wanted, options: Options, gauge: Gauge | None = None
) -> Generator[Cells, None, None]:
    """Picks the reader that suits the data, and gives the wanted columns' cells in batches."""
    if _is_a(data, "pandas", "DataFrame"):
        _refuse_in_r()
        yield from read_pandas(data, wanted)
    elif _is_a(data, "polars", "LazyFrame"):
        yield from read_stream(data.collect(), wanted)
    elif hasattr(data, "__arrow_c_stream__"):
        yield from read_stream(data, wanted)
    elif isinstance(data, str | os.PathLike) or hasattr(data, "read"):
        with opened(data, options, gauge) as (format, file):
            if format == "csv":
                yield from read_delimited(file, wanted, options)
            elif format == "jsonl":
                yield from _loaded(read_json(file, wanted))
            elif format == "parquet":
                yield from read_parquet(file, wanted, options)
            elif format != "excel":
                from covault.client.data.sources.datasets import read_dataset

                yield from read_dataset(file, format, wanted, options)
            else:
                # Only these two need psutil, which loads modules of the platform.
                from covault.client.data.sources.workbook import read_workbook

                yield from _loaded(read_workbook(file, wanted, options))
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        _refuse_in_r()
        yield from read_dicts(data, wanted)
    else:
        raise DataError(
            f"Cannot read rows from a {type(data).__name__}. "
            "Pass a path, a pandas, Polars or Arrow table, or a list of dicts."
        )


def _loaded(batches: Generator[Cells, None, None]) -> Iterator[Cells]:
    """For readers that make a list for each row, on which the collector would spend a third of the time."""
    with closing(batches):
        while True:
            with loading():
                cells = next(batches, None)
            if cells is None:
                return
            yield cells


def _refuse_in_r() -> None:
    if "rpytools" in sys.modules:  # reticulate's own module
        raise DataError(
            "On its way from R to Python, NA may have become TRUE or -2147483648, and nothing shows where. "
            "Pass the data frame to cv_contribute, of the R package covault, or pass an Arrow table."
        )


def _is_a(data: Any, module: str, name: str) -> bool:
    """isinstance, without importing an optional library."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))
