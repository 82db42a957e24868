"""Parsing of dates. An ambiguous order of day and month is an error."""

import re
from collections.abc import Iterable
from datetime import date

_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.]?(\d\d|(?<=\D)\d(?=\D))[-/.]?(\d\d|(?<=\D)\d)" + _TIME)
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)" + _TIME)
_NAMED_MONTH = (
    re.compile(r"(?P<d>\d{1,2})[-/. ]*(?P<m>[a-z]{3,9})[-/., ]*(?P<y>\d{4}|\d\d)" + _TIME, re.I),
    re.compile(r"(?P<m>[a-z]{3,9})\.? (?P<d>\d{1,2}),? (?P<y>\d{4})" + _TIME, re.I),
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NOT_A_DATE = "is not a date. Write it as 2024-01-31."
_SERIAL = "is a spreadsheet's number for a day. Format the column as dates, and save it again."


def looks_like_date(cell: str) -> bool:
    """Return whether `cell` parses as a date in either order and is not only digits."""
    return not cell.isdigit() and isinstance(
        _parse_candidates(cell, {"day-first", "month-first"}), list
    )


def parse_dates(cells: Iterable[str], order: str | None) -> tuple[dict[str, date], dict[str, str]]:
    """Return the date of each valid cell and the problem of each other one.

    Without `order`, any day above 12 determines the order of day and month for all `cells`.
    """
    cells = list(cells)
    orders = {order} if order else set()
    for parts in filter(None, map(_YEAR_LAST.fullmatch, () if order else cells)):
        first, second = int(parts[1]), int(parts[3])
        if first > 12 >= second or (parts[2] == "." and second <= 12):
            orders.add("day-first")
        elif second > 12 >= first:
            orders.add("month-first")
    dates, problems = {}, {}
    for cell in cells:
        candidates = _parse_candidates(cell, orders or {"day-first", "month-first"})
        if candidates is None:
            problems[cell] = _SERIAL if re.fullmatch(r"[2-5]\d{4}([.,]\d+)?", cell) else _NOT_A_DATE
        elif len(candidates) == 1:
            dates[cell] = candidates[0]
        else:
            problems[cell] = (
                f"could be {candidates[0]} or {candidates[1]}. Write it in that form, or put "
                'dates = "day-first" or "month-first" in the column map.'
            )
    return dates, problems


def _parse_candidates(cell: str, orders: set[str | None] | set[str]) -> list[date] | None:
    candidates = []
    if parts := _YEAR_LAST.fullmatch(cell):
        candidates = [
            (parts[4], parts[3], parts[1])
            if order == "day-first"
            else (parts[4], parts[1], parts[3])
            for order in orders
        ]
    elif parts := _YEAR_FIRST.fullmatch(cell):
        candidates = [(parts[1], parts[2], parts[3])]
    elif parts := _NAMED_MONTH[0].fullmatch(cell) or _NAMED_MONTH[1].fullmatch(cell):
        month = parts["m"][:3].lower()
        if month in _MONTHS:
            candidates = [(parts["y"], str(_MONTHS.index(month) + 1), parts["d"])]
    dates = set()
    for year, month, day in candidates:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
        try:
            dates.add(date(century + int(year), int(month), int(day)))
        except ValueError:
            continue
    return sorted(dates) or None
