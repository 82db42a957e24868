"""What an XLSX sheet's XML holds and fastexcel does not expose: merges, formats and errors."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from xml.etree import ElementTree

UNCACHED_FORMULA = "#FORMULA!"
"""The text of a cell whose formula has no stored result."""

_REFERENCE = rb"""(?=[^>]*\sr=["']([A-Z]{1,3})(\d{1,7})["'])"""
_CELL_START = rb"<(?:\w+:)?c" + _REFERENCE
_FORMULA = rb"<(?:\w+:)?f(?:\s[^>]*)?(?:/>|(?<!/)>[^<]*</(?:\w+:)?f>)\s*"
_ERROR_CELL = re.compile(
    _CELL_START + rb"""[^>]*\st=["']e["'][^>]*>\s*(?:%s)?<(?:\w+:)?v>([^<]+)""" % _FORMULA
)
_FORMULA_WITHOUT_VALUE = re.compile(
    _CELL_START + rb"([^>]*)>\s*%s(<(?:\w+:)?v(?:\s*/>|></(?:\w+:)?v>))?\s*</(?:\w+:)?c>" % _FORMULA
)
_MERGED_RANGE = re.compile(
    rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']"""
)
_FORMAT_TOKEN = re.compile(r'"([^"]*)"|\\(.)|([-/() :])|([0#])|(.)', re.DOTALL)

type FormatTokens = list[tuple[bool, str]]
"""A number format as `(is_digit_placeholder, text)` pairs."""


def parse_column_index(letters: bytes) -> int:
    """Return the zero-based index of a column such as `AB`."""
    return reduce(lambda index, letter: 26 * index + letter - 64, letters, 0) - 1


def find_failed_cells(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield `(column, row, text)` of errors and of formulas without a result; indices from 0."""
    if b't="e"' in xml or b"t='e'" in xml:
        for letters, row, text in _ERROR_CELL.findall(xml):
            yield parse_column_index(letters), int(row) - 1, text.decode()
    if re.search(rb"[<:]f[\s/>]", xml):
        for letters, row, attributes, empty_value in _FORMULA_WITHOUT_VALUE.findall(xml):
            if not (empty_value and re.search(rb"""t=["']str""", attributes)):  # the result is ""
                yield parse_column_index(letters), int(row) - 1, UNCACHED_FORMULA


def find_merged_ranges(xml: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield `(first column, first row, last row)` of each merged range; indices from 0."""
    for letters, first_row, last_row in _MERGED_RANGE.findall(xml):
        yield parse_column_index(letters), int(first_row) - 1, int(last_row) - 1


def read_identifier_formats(styles: ElementTree.Element) -> dict[bytes, FormatTokens]:
    """Return, by style index, the formats that pad a whole number or add literal text to it."""
    codes = {
        element.get("numFmtId"): element.get("formatCode", "")
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    formats = {}
    for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        code = codes.get(style.get("numFmtId"), "").partition(";")[0]
        code = re.sub(r"_.|\[\$-\w+\]", "", code).replace("General", "0").replace("@", "0")
        parts = _FORMAT_TOKEN.findall(code)
        is_identifier = any(part[3] for part in parts) and not any(part[4] for part in parts)
        if is_identifier and code not in ("0", "#"):
            formats[b"%d" % index] = [(bool(part[3]), "".join(part)) for part in parts]
    return formats


def find_formatted_identifiers(
    xml: bytes, formats: Mapping[bytes, FormatTokens]
) -> Iterator[tuple[int, int, str]]:
    """Yield `(column, row, displayed text)` of whole numbers whose style is in `formats`."""
    if not formats:
        return
    style = rb"""(?![^>]*\st=["'][^n])[^>]*\ss=["'](%s)["'][^>]*>""" % b"|".join(formats)
    value = rb"\s*(?:%s)?<(?:\w+:)?v>(\d{1,15})(?:\.0+)?<" % _FORMULA
    for letters, row, index, digits in re.findall(_CELL_START + style + value, xml):
        yield parse_column_index(letters), int(row) - 1, _apply_format(digits, formats[index])


def _apply_format(number: bytes, tokens: FormatTokens) -> str:
    """Fill the placeholders from the right; the leftmost takes all remaining digits."""
    digits, parts = number.decode(), []
    leftmost = next(index for index, (is_digit, _) in enumerate(tokens) if is_digit)
    for index, (is_digit, text) in reversed(list(enumerate(tokens))):
        if is_digit:
            split = 0 if index == leftmost else -1
            digits, text = digits[:split], digits[split:] or text.strip("#")
        parts.append(text)
    return "".join(reversed(parts)).strip()
