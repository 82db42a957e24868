"""Columns of a table with one row per embryo."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ivfkit.domain.columns.column import (
    Column,
    add_levels,
    define_column,
    define_count,
    define_number,
    define_units,
    name_key,
    split_names,
)
from ivfkit.domain.columns.patient import CLINICAL_COLUMNS, CYCLE, PATIENT
from ivfkit.domain.events import PHASES
from ivfkit.domain.genetics import RESULT_LEVELS, normalize_result
from ivfkit.domain.identifiers import get_identifier_error

EVENTS = tuple(event.column for event in PHASES)
CLEAVAGE_FLAGS = ("direct", "reverse", "chaotic", "uneven", "multinucleated")
MEASURED = (
    *("diameter_um", "zona_ratio", "cavity_share", "icm_share", "icm_compactness"),
    *("te_cells", "te_evenness"),
)
STATUSES = ("graded", "annotated", "not_blastocyst", "no_embryo", "poor_image", "unreadable")
"""The values of `status` in the tables that `grade` and `annotate` write."""

FATE_PRECEDENCE = ("transferred", "non_viable", "discarded", "donated", "frozen", "culture")
"""Of several fates recorded for one embryo, the earliest in this tuple applies."""

MICROPRONUCLEUS_PATTERN = re.compile(r"([0-3])[.,]1 ?(?:PN)?", re.IGNORECASE)
NONVIABLE_OOCYTE_PATTERN = re.compile(
    r"GV|M ?[I1]|germinal vesicle|immature|deg(enerated?)?|atretic|lysed|dead|damaged"
    r"|EZ|empty zona",
    re.IGNORECASE,
)
_PRONUCLEI_PATTERNS = {
    r"(\d) ?-?PN(?:[ ,/+]*\(?\d ?PB\)?)?|PN ?(\d)": r"\1\2",
    r"(?:>=|≥) ?([3-9]) ?(?:PN)?|> ?([3-9]) ?(?:PN)?|([3-9]) ?(?:\+ ?(?:PN)?|PN ?\+)": r"\1\2\3",
    r"> ?2 ?(?:PN)?|MPN|PPN|poly(?:spermic|spermy| ?PN)?|multi ?-?PN": "3",
    r"M ?(?:II|2)|NF|OPN|no ?PN|(?:un|not )fert(?:ili[sz]ed)?": "0",
}
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{1,4}"
_HOUR_UNITS = define_units(
    "h, hours, hour, hrs, hr, hpi, hh:mm, h:mm, hh:mm:ss", min=1 / 60, minutes=1 / 60, days=24
)


def is_model_output(headers: Collection[str]) -> bool:
    """Return whether `headers` are those of a table that `grade` or `annotate` wrote."""
    return {"status", "reason"} <= {*headers} and not {"model", "last_hours"}.isdisjoint(headers)


def normalize_pronuclei(cell: str) -> str:
    """Return the count in a spelling such as `2PN 2PB` or `>3PN`, or else `cell` unchanged."""
    for pattern, template in _PRONUCLEI_PATTERNS.items():
        if match := re.fullmatch(pattern, cell, re.IGNORECASE):
            return match.expand(template)
    return cell


def _normalize_day(cell: str) -> str:
    return re.sub(r"(?i)^(?:d|day)[ .-]?(\d)$", r"\1", cell)


def _normalize_fate(cell: str) -> str:
    """Return the fate in a cell such as `Frozen D5`, `Thawed and transferred` or `Discarded (CC)`.

    Unknown text is accepted only as the cause of a disposal; otherwise `cell` is returned.
    """
    text = re.sub(rf"(?i)(?<=[^\W\d])[ ,(-]+(?:on )?(?:(?:d|day) ?\d|{_DATE})\)?$", "", cell)
    if name_key(text) in FATE_BY_KEY:
        return text
    parts = filter(str.strip, re.split(r"(?i)[,;:/&+()]| - | and | then ", text))
    fates = [FATE_BY_KEY.get(name_key(part)) for part in parts]
    if fates and (all(fates) or (fates[0] in ("discarded", "non_viable") and "?" not in text)):
        return next((fate for fate in FATE_PRECEDENCE if fate in fates), "available")
    return cell


def _define_event_flag(name: str, synonyms: str = "", fallbacks: str = "") -> Column:
    """Return a flag column in which the event's date means yes."""
    return replace(
        define_column(name, "flag", synonyms, fallbacks),
        normalize=lambda cell: "yes" if re.fullmatch(rf"{_DATE}(?:[ T][\d:.]+)?", cell) else cell,
    )


def _define_result(name: str, synonyms: str, fallbacks: str = "") -> Column:
    return replace(
        define_column(name, "category", synonyms, fallbacks),
        levels=dict.fromkeys(RESULT_LEVELS[name], ()),
        normalize=partial(normalize_result, column=name),
    )


def _define_division(word: str, ordinal: str) -> tuple[Column, Column]:
    pattern = add_levels(
        define_column(f"{word}_division", "category", f"{ordinal} division"),
        normal="n",
        precocious="p, direct",
        multipolar="m, tripolar",
        failed="f",
        reverse="r",
        degenerate="deg",
    )
    synonyms = f"cells after {word} division, cell no post {ordinal} division"
    return pattern, define_count(f"{word}_division_cells", synonyms, 16, low=1)


def _define_daily_grade(day: int) -> Column:
    days, nouns = (f"day {day}", f"d{day}"), ("grade", "gardner", "morphology", "embryo grade")
    synonyms = [f"{a} {b}" for d in days for noun in nouns for a, b in ((d, noun), (noun, d))]
    synonyms += [f"grade on day {day}", f"day {day} assessment", f"day {day} stage"]
    fallbacks = [*days, *(f"{d} {noun}" for d in days for noun in ("score", "quality"))]
    fallbacks += [f"{word} {day}" for word in ("dia", "tag", "jour", "j", "giorno")]
    return Column(f"grade_day_{day}", "text", tuple(synonyms), last_resorts=tuple(fallbacks))


FATE = replace(
    add_levels(
        define_column(
            "fate",
            "category",
            "embryo fate, embryo status, disposition, final disposition, embryo disposition",
            "status, current status, final status, destino, devenir, verbleib",
        ),
        available="fresh, thawed, warmed, biopsied, viable, usable, unused, not transferred, "
        "pending, undecided, active, ok, keep, survived, biopsy, thaw",
        culture="in culture, cultured, continue culture",
        frozen="freeze, vitrified, vitrify, vit, cryopreserved, cryo, stored, in storage, "
        "refrozen, revitrified, biopsied and frozen, frz, vitrificado, congelado, congelé, "
        "vitrifié, kryo, kryokonserviert, eingefroren, vitrifiziert, congelato, vitrificato",
        transferred="transfer, used, already used, replaced, et, fet, fresh transfer, fresh et, "
        "transferido, transféré, transferiert, trasferito",
        donated="",
        discarded="discard, disposed, destroyed, avoid, research, donated to research, rejected, "
        "do not transfer, not for transfer, do not use, unsuitable, unusable, disc, "
        "allowed to perish, descartado, desechado, détruit, verworfen, scartato",
        non_viable="not viable, degenerate, degenerated, deg, arrested, dead, lysed, atretic, "
        "perished, did not survive, not survived, failed thaw, lost, degenerado, dégénéré, "
        "degeneriert, degenerato, bloqueado",
    ),
    normalize=_normalize_fate,
)
FATE_BY_KEY = {
    name_key(spelling): level
    for level, names in FATE.levels.items()
    for spelling in (level, *names)
}
FATE_SOURCES = (
    replace(
        FATE,
        name="fate_decision",
        synonyms=split_names("decision, embryo decision, final decision"),
        last_resorts=(),
    ),
    add_levels(
        define_column(
            "warming_survival",
            "flag",
            "survived, survival, survived warming, survived thaw, survived thawing, thaw survival, "
            "post thaw survival, post warming survival, cryosurvival",
            "thaw result, thaw outcome, warming result, warming outcome",
        ),
        unknown="not warmed, not thawed, pending",
        yes="survived, intact, viable, alive, ok, re-expanded, partial, partially survived, 100%",
        no="not survived, did not survive, lysed, degenerate, degenerated, deg, dead, non viable, "
        "not viable, failed, lost, 0%",
    ),
    _define_event_flag("used", "already used", "transferred"),
    define_column("viable", "flag"),
    _define_event_flag("discarded"),
)
"""Columns that are merged into `fate` when a table is read."""

DAILY_GRADES = {day: _define_daily_grade(day) for day in range(2, 8)}
"""For each culture day, the column that holds the grade on that day."""

_COLUMNS = (
    PATIENT,
    CYCLE,
    replace(
        define_column(
            "embryo",
            "text",
            "embryo id, embryo no, embryo number, embryo code",
            "well, dish position, sample, sample id, embryo nr, emb no, emb id, embrión, embrião, "
            "embryon, embrione",
        ),
        refusal=get_identifier_error,
    ),
    define_column("image", "text", "file, file name, image file, recording, video"),
    define_column(
        "grade",
        "text",
        "gardner, gardner grade, gardner score, embryo grade",
        "grade at biopsy, blastocyst grade, morphology, final grade, blast grade, grado",
    ),
    define_column("expansion", "text", "expansion grade"),
    define_column("icm", "text", "inner cell mass, icm grade"),
    define_column("te", "text", "trophectoderm, te grade"),
    replace(
        define_count(
            "day",
            "embryo day, culture day, day of development, day of blastulation, blastulation day",
            8,
        ),
        units=define_units("day, days, d"),
        last_resorts=split_names("biopsy day, bx day, freeze day"),
        normalize=_normalize_day,
    ),
    replace(
        define_count("pn", "pronuclei, no of pronuclei, number of pronuclei", 9),
        units={"PN": 1},
        last_resorts=split_names("pn status, pn check, day 1 pn, d1 pn"),
        unknown=split_names("unseen, not seen, not checked"),
        normalize=normalize_pronuclei,
    ),
    define_column("micropronucleus", "flag"),
    _define_result(
        "pgt",
        "pgt-a, pgt result, pgt-a result, pgt-a results, pgt results, pgs, pgs result, ploidy",
        "pgd, pgd result, pgt status, pgt-a status, ploidy status, ngs result, biopsy result, "
        "genetics, genetic result, genetics result, genetic test result, pgt outcome, "
        "pgt-a outcome, pgt-a interpretation, ccs result, chromosome result, resultado pgt, "
        "resultado pgt-a, résultat pgt-a, pgt-a ergebnis",
    ),
    _define_result(
        "mosaic_level",
        "mosaicism level, level of mosaicism, mosaic grade",
        "mosaicism, mosaicism %, % mosaicism, mosaic %, % mosaic, mosaicism percentage",
    ),
    _define_result("pgt_m", "pgt-m result, pgt-m results, pgt-m status, monogenic result"),
    _define_result("pgt_sr", "pgt-sr result, pgt-sr results, pgt-sr status"),
    define_column("karyotype", "text", "embryo karyotype, molecular karyotype, karyotype result"),
    FATE,
    define_count("cells", "cell number, cell count, number of cells", 32, low=1),
    define_number("fragmentation", "fragments, frag", {"%": 1}, 0, 100),
    *(define_column(name, "flag", f"{name} cleavage") for name in CLEAVAGE_FLAGS[:3]),
    define_column("uneven", "flag", "uneven cells, uneven cleavage, uneven blastomeres"),
    define_column("multinucleated", "flag", "multinucleation, mn"),
    *_define_division("first", "1st"),
    *_define_division("second", "2nd"),
    *(define_number(event, "", _HOUR_UNITS, 0, 240) for event in EVENTS),
    *(Column(name, low=0) for name in (*MEASURED, "movement")),
    Column("expansion_rate"),
    *(column for column in CLINICAL_COLUMNS if column.name == "age"),
    *FATE_SOURCES,
    *DAILY_GRADES.values(),
)

EMBRYO_COLUMNS = {column.name: column for column in _COLUMNS}
