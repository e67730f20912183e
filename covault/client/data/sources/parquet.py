"""Parquet files."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from covault.client.data.convert.columns import python_cells
from covault.client.data.convert.times import Moment
from covault.client.data.options import Options
from covault.client.data.sources.cells import BATCH_BYTES, BATCH_ROWS, Cells, Wanted
from covault.encoding.limbs import fixed_values, null_mask
from covault_compiler.errors import DataError


def read_parquet(file: BinaryIO, wanted: Wanted, options: Options) -> Iterator[Cells]:
    """Reads the wanted columns alone, and verifies those of their pages that have a checksum."""
    try:
        yield from _cells(file, wanted, options)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # no fault of the format
        if "checksum" in str(error):
            raise DataError(
                "The Parquet file is damaged: a page fails its checksum. Copy it again."
            ) from None
        raise DataError("The file is not Parquet, or is damaged or cut off.") from None


def _cells(file: BinaryIO, wanted: Wanted, options: Options) -> Iterator[Cells]:
    # An INT96 time loses digits as microseconds, and as nanoseconds it wraps round outside 1677 to 2262.
    parquet = _open(file, coerce_int96_timestamp_unit="us")
    header = parquet.schema_arrow.names
    names = [header[place] for place in wanted.match(header, vouched=True)]
    rows = min(BATCH_ROWS, BATCH_BYTES // (_row_bytes(file, parquet, names) + 1) + 1)
    int96 = [x.path for x in parquet.schema if x.physical_type == "INT96" and x.path in names]
    wrapped = None
    if int96 and not options.round:
        wrapped = _open(file).iter_batches(rows, columns=names, use_threads=False)
    done = 0
    for batch in parquet.iter_batches(rows, columns=names, use_threads=False):
        columns = {name: batch[name] for name in names}
        if wrapped:
            finer = next(wrapped)
            columns |= {name: _with_nanoseconds(batch[name], finer[name]) for name in int96}
        yield Cells(list(columns.values()), "Row", range(done + 1, done + len(batch) + 1))
        done += len(batch)


def _open(file: BinaryIO, **settings: Any) -> Any:
    import pyarrow.parquet  # slow to import

    return pyarrow.parquet.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **settings
    )


def _row_bytes(file: BinaryIO, parquet: Any, names: list[str]) -> int:
    """About the most that a row takes once read. A text that the file holds once is copied into each row."""
    leaves = {i: x for i, x in enumerate(parquet.schema) if x.path in names}
    texts = [x.path for x in leaves.values() if x.physical_type == "BYTE_ARRAY"]
    encoded = _open(file, metadata=parquet.metadata, read_dictionary=texts)
    most = 0
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        # Read first, since a column's damaged metadata raises here, and ends the process in `group.column`.
        first = group.num_rows and next(encoded.iter_batches(1, [number], names, use_threads=False), None)
        if first:
            size = sum(group.column(i).total_uncompressed_size for i in leaves) // group.num_rows
            size += sum(x.length for x in leaves.values())
            for column in first.select(texts).columns:
                if pa.types.is_dictionary(column.type):
                    size += pc.max(pc.binary_length(column.dictionary)).as_py() or 0
            most = max(most, size)
    return most


def _with_nanoseconds(micro: pa.Array, wrapped: pa.Array) -> pa.Array | list[Any]:
    coarse, fine = (fixed_values(x, "i8")[:, 0] for x in (micro, wrapped))
    rest = (fine - coarse * 1000) * ~null_mask(micro)  # both wrap alike
    if not rest.any():
        return micro
    return [
        cell._replace(nanoseconds=nanoseconds) if isinstance(cell, Moment) else cell
        for cell, nanoseconds in zip(python_cells(micro), rest.tolist(), strict=True)
    ]
