"""Reads named columns from a CSV file as a spreadsheet saves it, and escapes cells."""

import csv
import io
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from issnet_jax.base.errors import UserError

_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 100
# A spreadsheet evaluates a cell with this prefix as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
# Bytes that are not UTF-8, line breaks, Windows' separator, and the spaces that readers strip.
_UNREADABLE = re.compile(r"[\udc80-\udcff\r\n\\]|^\s|\s$")

Row = tuple[int, list[str]]  # the line number and the cells


def escape_formula(cell: str) -> str:
    """Returns `cell` escaped against evaluation by a spreadsheet. `read_columns` unescapes it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def escape_name(name: str) -> str:
    """Percent-encodes those bytes of a file's `name` that would not be read back from a table."""
    return _UNREADABLE.sub(lambda match: urllib.parse.quote(os.fsencode(match[0])), name)


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def normalize_column_name(name: str) -> str:
    """Returns `name` case-folded, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_columns(path: Path, *columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Returns the rows below the header, with one cell per requested column.

    Args:
        path: A UTF-8 file whose separator is a comma, semicolon, tab or vertical bar.
        columns: The accepted names of each required column, in order of preference.
        optional: The names of further columns, whose cells are empty if the table lacks them.

    Raises:
        UserError: If the file is malformed or lacks a required column.
    """
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for separator in _SEPARATORS:
        rows = _parse_rows(path, text, separator)
        for line_number, header in rows:
            if line_number > _MAX_HEADER_LINE:
                break
            if indices := _find_column_indices(path, header, columns):
                missing_index = [len(header)]  # past the last cell
                indices += [
                    (_find_column_indices(path, header, [[name]]) or missing_index)[0]
                    for name in optional
                ]
                return list(_select_cells(path, rows, header, indices))
    expected = " and ".join(names[0] for names in columns)
    first_line = text.strip().partition("\n")[0].strip()[:80]
    raise UserError(
        f"{path} needs a header row with the columns {expected}. It starts {first_line!r}."
    )


def _parse_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from error


def _find_column_indices(
    path: Path, header: list[str], columns: Sequence[Sequence[str]]
) -> list[int] | None:
    header_names = list(map(normalize_column_name, header))
    names = [
        next((name for name in map(normalize_column_name, aliases) if name in header_names), "")
        for aliases in columns
    ]
    if not all(names):
        return None
    for name in names:
        if header_names.count(name) > 1:
            raise UserError(f"{path} has two columns named {header[header_names.index(name)]}.")
    return list(map(header_names.index, names))


def _select_cells(
    path: Path, rows: Iterator[Row], header: list[str], indices: list[int]
) -> Iterator[Row]:
    for line_number, cells in rows:
        if cells == header:  # concatenated tables
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line_number}, has more cells than the header. Quote each cell that "
                "contains the separator."
            )
        selected = [
            _unescape_formula(cells[index]) if index < len(cells) else "" for index in indices
        ]
        if any("\n" in cell for cell in selected):
            raise UserError(
                f"{path}: a cell that ends on line {line_number} has an unclosed quote."
            )
        yield line_number, selected
