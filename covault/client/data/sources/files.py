"""Opening files."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import IO, Any, TextIO

import pyarrow as pa

from covault.client.data.options import Options
from covault.client.data.sources.gauge import Gauge
from covault_compiler.errors import DataError

MAX_LINE = 1 << 24

_FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    ".dta": "stata",
    ".sav": "spss",
    ".zsav": "spss",
    ".sas7bdat": "sas",
    ".xpt": "xport",
}
_UNREAD = {
    ".por": "Save it from SPSS as .sav.",
    **dict.fromkeys((".rds", ".rda", ".rdata"), "Load it in R, and pass the data frame to cv_contribute."),
}
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}


@contextmanager
def opened(data: Any, options: Options, gauge: Gauge | None = None) -> Iterator[tuple[str, Any]]:
    """The format of a path or an open file, and its content: text for CSV and JSON Lines, otherwise bytes."""
    is_open = hasattr(data, "read")
    name = PurePath(str(getattr(data, "name", "")) if is_open else data)
    if "\n" in str(name):
        raise DataError("Text is taken as a path. To read the text itself, wrap it in io.StringIO.")
    try:
        with ExitStack() as stack:
            file = data if is_open else stack.enter_context(open(data, "rb"))
            if gauge and not is_open:
                gauge.watch(file)
            if name.suffix.lower() == ".zip":
                file = stack.enter_context(_unzipped(file, stack))
                name = PurePath(file.name)
            elif unpack := _UNPACKERS.get(name.suffix.lower()):
                file, name = stack.enter_context(unpack(file)), PurePath(name.stem)
            if not options.format and (advice := _UNREAD.get(name.suffix.lower())):
                raise DataError(f"CoVault reads no {name.suffix} files. {advice}")
            format = options.format or _FORMATS.get(name.suffix.lower(), "csv")
            if format in ("csv", "jsonl") and not isinstance(file, io.TextIOBase):
                file = io.TextIOWrapper(file, options.text_encoding, newline="")
                stack.callback(file.detach)  # a file that came open stays open
            yield format, file
    except MemoryError:
        raise DataError("The file needs more memory than is free. Look for very long cells in it.") from None
    except UnicodeError:
        raise DataError(
            f"The file is not {options.text_encoding} text. Pass its encoding, such as encoding='cp1252' "
            "(Excel on Windows) or encoding='utf-16', or save it as UTF-8."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, cut off, or not what its name says"
        raise DataError(f"Cannot read {'the file' if is_open else data}: {cause}.") from None


def next_line(text: TextIO) -> str:
    """Reads one line, and refuses one that is too long."""
    line = text.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise DataError(f"The file has a line of over {MAX_LINE:,} characters.")
    return line


def _unzipped(file: Any, stack: ExitStack) -> IO[bytes]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(file))
        return archive.open(_only_member(archive))
    except NotImplementedError:
        raise DataError(
            "The zip archive is damaged, or compressed by a rare method. Unpack it first."
        ) from None
    except (ValueError, IndexError):
        raise zipfile.BadZipFile from None


def _only_member(archive: zipfile.ZipFile) -> str:
    members = [x for x in archive.infolist() if not x.is_dir() and not x.filename.startswith("__MACOSX/")]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise DataError("A zip archive must hold exactly one file, without a password. Unpack it first.")
    return members[0].filename
