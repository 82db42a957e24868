"""Matching of patient and embryo ids that two files spell differently."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import lru_cache

ROUNDED_ID_ERROR = (
    "is an id that a spreadsheet has rounded, so different ids may have merged. Format the column "
    "as text and export it again from its source."
)

_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?e\+\d+|\d[.,]\d+e\d\d", re.IGNORECASE)
_EMBRYO_PREFIX = re.compile(r"^(?:embryo|emb|em|e|well|w|oocyte|sample|no|nr)(?:no|nr)?(?=\d)")
_LETTER_PREFIX = re.compile(r"^[^\W\d]+(?=\d)")
_SPREADSHEET_DIGITS = 15


def get_identifier_error(identifier: str) -> str | None:
    """Return an error message if `identifier` is in scientific notation, else `None`."""
    return ROUNDED_ID_ERROR if _SCIENTIFIC_NOTATION.fullmatch(identifier) else None


def find_rounded_identifiers(identifiers: Iterable[str]) -> list[str]:
    """Return the distinct long numeric `identifiers` if all of them end in a run of zeros.

    A spreadsheet keeps 15 digits of a number, or 6 once it is saved in scientific notation.
    """
    long_ids = sorted({text for text in identifiers if len(text) >= 12 and text.isdecimal()})
    digit_counts = [(len(text), len(text.rstrip("0"))) for text in long_ids]
    is_truncated = all(total > _SPREADSHEET_DIGITS >= kept for total, kept in digit_counts)
    lost_digit_count = sum(total - _SPREADSHEET_DIGITS for total, _ in digit_counts)
    is_rounded = all(kept <= 6 for _, kept in digit_counts)
    return long_ids if is_rounded or (is_truncated and lost_digit_count > 1) else []


@lru_cache(65536)
def normalize_identifier(identifier: str) -> str:
    """Return `identifier` without letter case, leading zeros and inner separators.

    A separator between digits is kept, so `1-12` differs from `11-2`. So is a trailing one.
    """
    text = unicodedata.normalize("NFKC", identifier).casefold().strip().lstrip("#'").strip()
    text = re.sub(r"^(\d+)\.0$", r"\1", text)
    text = re.sub(r"(?<=\d)[\W_]+(?=\d)", "\0", text)
    text = re.sub(r"(?<=[^\W_])(?:[^\w\0]|_)+(?=[^\W_])", "", text)
    return re.sub(r"(?<!\d)0+(?=\d)", "", text).replace("\0", "-")


def match_identifiers(
    identifiers: Iterable[str], known: Iterable[str], *, owner: str | None = None
) -> dict[str, str]:
    """Return a one-to-one mapping from `identifiers` to the `known` ids that they denote.

    Ids match across letter case, leading zeros, separators, digit grouping, a word for "embryo"
    (`E1`, `Emb 01`), a prefix on one side only (`P123`, `123`) and a leading `owner` id, such as
    an embryo's patient. An id with no match, or with several, is omitted.
    """
    sources, targets = dict.fromkeys(identifiers), dict.fromkeys(known)
    matches = {text: text for text in sources if text in targets}
    owner_key = normalize_identifier(owner or "")
    owner_keys = {owner_key, _LETTER_PREFIX.sub("", owner_key)}

    def strip_owner(text: str) -> str:
        key = normalize_identifier(text)
        for separator in re.finditer(r"[\W_]+|(?<=\d)(?=[^\W\d])", text) if owner_key else ():
            if normalize_identifier(text[: separator.start()]) in owner_keys:
                key = normalize_identifier(text[separator.end() :])
        return _EMBRYO_PREFIX.sub("", key)

    def strip_prefix(text: str) -> str:
        return _LETTER_PREFIX.sub("", strip_owner(text))

    def strip_grouping(text: str) -> str:
        digits = re.sub(r"(?<=\d)[-., '/](?=\d)", "", text)
        return digits.lstrip("0") if len(digits) > 3 and digits.isdecimal() else text

    key_functions: tuple[Callable[[str], str], ...] = (
        *(str.casefold, normalize_identifier, strip_owner, strip_prefix, strip_grouping),
    )
    for get_key in key_functions:
        if len(matches) == len(sources):
            break
        # Matched ids are counted too: `1` is ambiguous between `A1` and `B1` even if one is taken.
        candidates = defaultdict(list)
        for target in targets:
            candidates[get_key(target)].append(target)
        source_counts, taken = Counter(map(get_key, sources)), set(matches.values())
        for source in sources.keys() - matches.keys():
            key = get_key(source)
            if source_counts[key] != 1 or len(candidates[key]) != 1:
                continue
            (target,) = candidates[key]
            if get_key is strip_prefix and key not in (strip_owner(source), strip_owner(target)):
                continue
            if get_key is strip_grouping and not (source.isdecimal() or target.isdecimal()):
                continue
            if target not in taken:
                matches[source] = target
    return matches


def find_nearest_identifier(identifier: str, known: Iterable[str]) -> str | None:
    """Return the id in `known` that is most similar to `identifier`; `None` if there are none."""
    by_key = {normalize_identifier(text): text for text in known}
    nearest = get_close_matches(normalize_identifier(identifier), by_key, n=1, cutoff=0)
    return by_key[nearest[0]] if nearest else None
