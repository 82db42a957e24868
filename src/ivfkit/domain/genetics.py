"""Parsing of PGT-A, PGT-M and PGT-SR results as genetics laboratories report them."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

RESULT_LEVELS = {
    "pgt": ("euploid", "no_result", "mosaic", "aneuploid"),
    "mosaic_level": ("low", "high"),
    "pgt_m": ("unaffected", "carrier", "no_result", "affected"),
    "pgt_sr": ("balanced", "no_result", "unbalanced"),
}
"""The values of each result column, from the most to the least favourable."""

SEGMENTAL_PATTERN = r"(?i)\bseg(mental)?\b|\bdel\b|\bdup\b|deletion|duplication|partial|\d[pq]"
MAX_RESULT_LENGTH = 500

_CHROMOSOME = r"(?:chr ?)?(?:2[0-2]|1\d|[1-9]|[xy])(?:[pq][\d.pqter-]*)?"
_GAIN_OR_LOSS = re.compile(rf"(?<!\w)[+-]{_CHROMOSOME}\b|(?:tri|mono)som|triploid")
_REARRANGEMENT = re.compile(r"\b(?:rob|der|t|inv) ?\(", re.IGNORECASE)
_AFFECTED = r"affected|afectad[oa]|afect[oa]|afetado|affetto|atteinte?|betroffen"
# Matched against text without accents. Tried in order; each match is then removed.
_TOKEN_PATTERNS = {
    "untested": r"(?:not|no) (?:yet )?(?:tested|biops(?:y|ied)|done|sent|performed|applicable|pgt)"
    r"|untested|(?:results? )?(?:pending|awaited)|awaiting|in progress|^none$|^no$|^nt$",
    "no_result": r"no[ _-]?(?:results?|call|dna|diagnosis|signal|read|amp(?:lification)?)"
    r"(?: detected)?|inconclusive|(?:amplification|qc) fail(?:ure|ed)?"
    r"|failed(?: amplification| qc)?|(?:insufficient|degraded) (?:dna|data)|indeterminate"
    r"|undetermined|(?:non|un)[ -]?informative|^nr$|sin resultado|kein ergebnis",
    "unaffected": rf"(?:un|not? |non[ -]?|nao |nicht )(?:{_AFFECTED})|(?:non[ -]?|not a )carrier"
    r"|wild[ -]?type",
    "affected": _AFFECTED,
    "unbalanced": r"(?:un|im|not )balanced",
    "balanced": r"(?:normal or )?balanced(?: translocation)?(?: carrier)?(?: or normal)?",
    "carrier": r"carrier|portadora?|porteur|portatore",
    "euploid": r"euploide?|eup|^nad$|no abnormal cells"
    r"|(?:no|negative for) (?:aneuploid(?:y|ies)|abnormalit(?:y|ies))"
    r"|(?:aneuploid(?:y|ies)|abnormalit(?:y|ies)):? not detected",
    "aneuploid": r"aneuploid(?:y|ies|e|ia|ie)?|aneu|anu|cxa",
    "abnormal": r"ab?normale?|abn|auffallig",
    "normal": r"normale?|unauffallig",
    "low_risk": r"low[ -]risk",
    "high_risk": r"(?:high|at)[ -]risk",
    "low_mosaic": r"llm|mosaic[ -]l|l[ -]mosaic",
    "high_mosaic": r"hlm|mosaic[ -]h|h[ -]mosaic",
    "mosaic": r"mosaic(?:ism)?o?|mos|mosaik|mosaique",
    "low": r"low(?:[ -]?(?:level|grade|degree|range))?|(?:d[ei] )?(?:bajo|basso)(?: grado)?",
    "high": r"high(?:[ -]?(?:level|grade|degree|range))?|(?:d[ei] )?alto(?: grado)?",
    "percent": r"[<>~]? ?\d+(?:[.,]\d+)?(?: ?- ?\d+)? ?%",
    "normal_karyotype": r"46[, ]*x[xy]|(?:seq|arr|sseq) ?\(1-22(?:, ?x)?\)x2(?:, ?\(x,? ?y\)x1)?",
    "abnormality": r"(?:4[0-57-9]|5\d|69|92|23)[, ]*[xy][xy0o]{0,3}|xxy|xyy|xxx|x[0o]"
    r"|(?:tri|mono|tetra|nulli)som(?:y|i[aec]|ique)|(?:tri|ha|poly|tetra)ploid[ye]?|chaotic"
    rf"|del(?:etion)?|dup(?:lication)?|gain|loss|[+-]{_CHROMOSOME}|\({_CHROMOSOME}\)x[0134]"
    r"|t(?:13|16|18|21|22)|complex|seg(?:mental)?",
    "filler": r"pgt[ -]?(?:a|m|sr)?|results?|embryo|male|female|x[xy]|and|for|detected|healthy"
    r"|(?<!not )suitable for transfer|[mp]aternal|heterozygous"
    r"|re-?biopsy(?: recommended| needed)?|(?:t|inv) ?\([\dxy;]+\)(?:\([\dpq.;]+\))?",
}
_TOKENS = {
    name: re.compile(rf"(?:(?<![a-z\d])|(?=[+(])|(?<=[xy])(?=-))(?:{pattern})(?![a-z])")
    for name, pattern in _TOKEN_PATTERNS.items()
}
_UNCERTAIN = re.compile(
    r"\?|\b(?:no[tn]?|none|neg|negative|absent|without|free|excluded|ruled|nicht|keine?|sin|sans"
    r"|pas|or|possibl\w+|probabl\w+|suspect\w*|likely|maybe)\b"
)
_ADVERSE_TOKENS = {"aneuploid", "abnormal", "abnormality", "affected", "unbalanced"}
_NORMAL_AND_ABNORMAL = {
    "pgt": ("euploid", "aneuploid"),
    "pgt_m": ("unaffected", "affected"),
    "pgt_sr": ("balanced", "unbalanced"),
}


class GeneticResult(NamedTuple):
    """Values of the columns in `RESULT_LEVELS`; `None` where the text reports no such result."""

    pgt: str | None = None
    mosaic_level: str | None = None
    pgt_m: str | None = None
    pgt_sr: str | None = None


@lru_cache(4096)
def parse_genetic_result(text: str, column: str = "pgt") -> GeneticResult | None:
    """Return the results that `text` reports, or `None` if it is unknown or contradictory.

    `column`, a key of `RESULT_LEVELS`, is the test that `normal`, `abnormal` and `no result`
    refer to. Unknown words are accepted only beside an adverse result.
    """
    if len(text) > MAX_RESULT_LENGTH:
        return None
    folded = re.sub("[–—−]", "-", unicodedata.normalize("NFKD", text).casefold())
    folded = re.sub("[\u0300-\u036f]", "", folded)
    if column == "mosaic_level":
        folded = to_percentage(folded)
    remainder, offsets = " ".join(folded.replace("_", " ").split()), {}
    folded = remainder
    for name, pattern in _TOKENS.items():
        if match := pattern.search(remainder):
            offsets[name] = match.start()
            remainder = pattern.sub(lambda match: " " * len(match[0]), remainder)
    if column == "mosaic_level" and offsets.keys() & {"low", "high", "percent"}:
        offsets.setdefault("mosaic", 0)
    for level in ("low", "high"):
        if f"{level}_mosaic" in offsets:
            offsets |= dict.fromkeys((level, "mosaic"), offsets[f"{level}_mosaic"])
    tokens = offsets.keys() - {"filler"}
    is_adverse = bool(tokens & _ADVERSE_TOKENS)
    if "mosaic" in tokens:  # chromosome names may follow, but no other words
        remainder = re.sub(rf"\b(?:{_CHROMOSOME}|chromosomes?|whole|of)\b", "", remainder)
    if (
        not tokens
        or _UNCERTAIN.search(remainder)
        or (re.search(r"\w", remainder) and not is_adverse)
    ):
        return None

    test = "pgt" if column == "mosaic_level" else column
    normal, abnormal = _NORMAL_AND_ABNORMAL[test]
    aliases = {"normal": normal, "abnormal": abnormal}
    if test == "pgt_m":
        aliases |= {"low_risk": normal, "high_risk": abnormal}
    elif tokens & {"low_risk", "high_risk"}:
        return None
    if test == "pgt_sr":
        aliases |= {"carrier": normal, "unaffected": normal, "affected": abnormal}
        aliases |= {"euploid": normal, "aneuploid": abnormal}
    offsets = {aliases.get(name, name): offsets[name] for name in sorted(tokens)}
    if "untested" in offsets and len(offsets) > 1 and not is_adverse:
        return None
    values = {
        name: [level for level in levels if level in offsets and level != "no_result"]
        for name, levels in RESULT_LEVELS.items()
    }
    values["pgt"] = _resolve_ploidy(folded, offsets, test)
    if "no_result" in offsets:
        if values[test] and not is_adverse:
            return None
        values[test] = values[test] or ["no_result"]
    if values["pgt_m"] == ["unaffected", "carrier"]:
        values["pgt_m"] = ["carrier"]
    if values["pgt"] != ["mosaic"]:
        values["mosaic_level"] = []
    if any(len(levels) > 1 for levels in values.values()):
        return None
    result = GeneticResult(**{name: levels[0] for name, levels in values.items() if levels})
    return result if any(result) or "untested" in offsets else None


def normalize_result(cell: str, column: str) -> str | None:
    """Return the level of `column` that `cell` reports, or `None` if it is untested.

    A cell that is unknown, or has an adverse result of another test, is returned unchanged so
    that the table reader rejects it.
    """
    result = parse_genetic_result(cell, column)
    if result is None:
        return cell
    other_values = {value for name, value in result._asdict().items() if name != column}
    return cell if other_values & _ADVERSE_TOKENS else getattr(result, column)


def to_percentage(cell: str) -> str:
    """Return a mosaic level such as `40` or `0.4` as `40%`, and any other `cell` unchanged.

    1 to 9 are not converted, as they may be codes.
    """
    if re.fullmatch(r"0[.,]\d+", cell):
        return f"{float(cell.replace(',', '.')):.0%}"
    return f"{cell}%" if re.fullmatch(r"0|\d\d(?:[.,]\d+)?", cell) else cell


def is_rearrangement_only(karyotype: str) -> bool:
    """Return whether `karyotype` has a translocation or inversion, and no gain or loss."""
    return bool(_REARRANGEMENT.search(karyotype)) and not _GAIN_OR_LOSS.search(karyotype.lower())


def _resolve_ploidy(text: str, offsets: dict[str, int], test: str) -> list[str]:
    """Return the PGT-A levels that the tokens at `offsets` imply; several are a contradiction."""
    if "mosaic" in offsets:
        start = offsets["mosaic"]
        is_separate = re.search(r"[,;&/]| and | with | \+ ", text[: max(offsets.values())])
        if "aneuploid" in offsets and "euploid" not in offsets:
            return ["aneuploid" if offsets["aneuploid"] < start or is_separate else "mosaic"]
        if re.search(rf"[+-]{_CHROMOSOME}\)?[,;] ?(?:tri|mono)somy \w+$", text):
            return ["mosaic", "aneuploid"]  # the change of notation may mark a full aneuploidy
        prefix = text[offsets.get("abnormality", start) : start]
        is_uniform = re.search(r"[,;&] ?(?:\w+[ -]){0,2}$| and | with ", prefix)
        # A single `mosaic` between different findings, as in `+21 mos -4`, covers only one side.
        parts = [set(_GAIN_OR_LOSS.findall(part)) for part in _TOKENS["mosaic"].split(text)]
        is_between = len(parts) == 2 and all(parts) and parts[0].isdisjoint(parts[1])
        is_stated = "abnormality" in offsets and re.search(r"\b(?:full|uniform)\b", text)
        is_inferred = (is_uniform or is_between) and "normal_karyotype" not in offsets
        return ["aneuploid" if is_stated or is_inferred else "mosaic"]
    # In PGT-M and PGT-SR results, a deletion or `45,XX` may describe the familial variant.
    is_aneuploid = "aneuploid" in offsets or (
        "abnormality" in offsets and (test == "pgt" or bool(_GAIN_OR_LOSS.search(text)))
    )
    is_euploid = "euploid" in offsets or (
        "normal_karyotype" in offsets and not offsets.keys() & _ADVERSE_TOKENS
    )
    return ["euploid"] * is_euploid + ["aneuploid"] * is_aneuploid
