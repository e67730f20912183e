"""What people write under a table: totals, footnotes and the source."""

import re
from collections.abc import Sequence
from typing import Any

from covault.client.data.sources.layout import Row, is_blank, is_empty, is_figure
from covault.client.data.words import WORDS

_TOTAL = re.compile(rf"\s*({'|'.join(WORDS['totals'])})( ?\(.{{0,40}}\))?:?\s*", re.IGNORECASE)
_MARK = r"(?:[*†‡§©#¹²³⁴-⁹]+|\(\w\)|\[\w\]|\w\))"
_LABEL = re.compile(rf"\s*(?:{_MARK}|[^\W\d][\w ]{{1,40}}:)\s*")
_OPENING = re.compile(rf"\s*|{_TOTAL.pattern}|{_LABEL.pattern}", re.IGNORECASE)
_NOTE = re.compile(
    r"\s*(?:[*†‡§©¹²³⁴-⁹]+\s*[^\W\d]|(?:#+|\(\w\)|\[\w\]|\w\))\s+\S|[^\W\d]+: |\(\d+ rows?\b|n ?= ?\d|"
    rf"({'|'.join(WORDS['notes'])})\W*$)",
    re.IGNORECASE,
)


def may_be_footer(row: Row) -> bool:
    """Whether this row is no proof that the table goes on. Only what follows it can tell."""
    # Short cuts for the usual rows of a workbook, and of a text file.
    if row and type(row[0]) in (int, float):
        return False
    if (
        len(row) > 1
        and type(first := row[0]) is type(row[-1]) is str
        and row[-1].strip()
        and (first.isdecimal() or not _OPENING.fullmatch(first))
    ):
        return False
    if is_empty(row):
        return True
    filled = [cell for cell in row if not is_blank(cell)]
    if not isinstance(first := filled[0], str):
        return False
    if len(filled) == 1:
        return not is_figure(first)
    return _is_total(filled) or (len(filled) == 2 and bool(_LABEL.fullmatch(first)))


def footer_start(rows: Sequence[Row], header: Row, before: Row) -> int | None:
    """Where the footer starts among a table's last rows, if it has one. `before` is the row above them."""
    named = [place for place, name in enumerate(header) if not is_blank(name)]
    after_gap = False
    for number, row in enumerate(rows):
        filled = {place: cell for place, cell in enumerate(row) if not is_blank(cell)}
        if not filled:
            after_gap = True
            continue
        place, text = next(iter(filled.items()))
        if len(filled) > 1 or place not in named:
            return number
        if len(named) == 1:
            # Here every row is a lone cell, so notes must differ from the row above and run to the end.
            texts = [str(x[place]) for x in [before, *rows[number:]] if x[place:] and not is_blank(x[place])]
            like_notes = [bool(_NOTE.match(x)) or (after_gap and _words(x) > 2) for x in texts]
            has_above = place < len(before) and not is_blank(before[place])
            is_note = has_above and not like_notes[0] and all(like_notes[1:])
        else:
            # Prose is a note, and so are two words under one, where they leave several columns empty.
            terse = len(named) > 2 and place < len(before) and _words(str(before[place])) == 1
            is_prose = place == named[0] and _words(text) > 2 - terse
            is_note = after_gap or is_prose or bool(_NOTE.match(text))
        if is_note:
            return number
        before = row
    return None


def _words(text: str) -> int:
    return len(text.split(maxsplit=3))


def is_total(row: Row) -> bool:
    """Whether the row has a label such as "Total", and a figure."""
    return _is_total([cell for cell in row if not is_blank(cell)])


def _is_total(filled: list[Any]) -> bool:
    return isinstance(filled[0], str) and bool(_TOTAL.fullmatch(filled[0])) and any(map(is_figure, filled))
