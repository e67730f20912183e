import io
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from covault.client.data import infer_schema
from tests.data.helpers import refusal, rows


def parquet(columns, **settings):
    pq.write_table(pa.table(columns), out := io.BytesIO(), **settings)
    return out.getvalue()


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_page_with_a_bad_checksum_is_refused(use_dictionary):
    plain = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    good = parquet({"x": [1, 77777]}, use_dictionary=use_dictionary, **plain)
    bad = good.replace((77777).to_bytes(8, "little"), (77778).to_bytes(8, "little"))
    assert pq.read_table(io.BytesIO(bad))["x"].to_pylist() == [1, 77778]
    assert rows(good, "x INT", format="parquet") == [(1,), (77777,)]
    assert "fails its checksum" in refusal(bad, "x INT", format="parquet")


@pytest.mark.parametrize("round", [False, True])
def test_int96_times_of_any_year(round):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(1500, 2, 3, 4, 5, 6, 7), datetime.max]
    labels = pa.array(list("abcde")).dictionary_encode()
    data = parquet({"t": times, "k": labels}, use_deprecated_int96_timestamps=True, row_group_size=2)
    found = rows(data, "t TIMESTAMP, k VARCHAR(1)", format="parquet", round=round)
    assert found == list(zip(times, "abcde", strict=True))


def test_int96_nanoseconds_are_not_dropped_unasked():
    data = parquet({"t": pa.array([0, None, 1500], pa.timestamp("ns"))}, use_deprecated_int96_timestamps=True)
    assert "Row 3, column t: the value is finer" in refusal(data, "t TIMESTAMP", format="parquet")
    assert rows(data, "t TIMESTAMP", format="parquet", round=True)[2] == (datetime(1970, 1, 1, 0, 0, 0, 1),)
    assert "contribute it with round=True" in infer_schema(io.BytesIO(data), format="parquet")


def test_a_file_of_no_rows():
    assert rows(parquet({"x": pa.array([], pa.string())}), "x VARCHAR(2)", format="parquet") == []


def test_a_column_whose_statistics_contradict_the_schema():
    optional, required = b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"
    assert "damaged" in refusal(parquet({"x": [1]}).replace(optional, required), "x INT", format="parquet")
