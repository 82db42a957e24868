"""Headers and values that suggest an unread column could reverse a result."""

import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum

from ivfkit.domain.columns.column import name_key
from ivfkit.domain.columns.embryo import FATE_BY_KEY
from ivfkit.domain.genetics import parse_genetic_result


class Risk(StrEnum):
    """What an unread column may hold. Each value is the registry column that would read it."""

    GENETICS = "pgt"
    SURVIVAL = "warming_survival"
    FATE = "fate"
    PRONUCLEI = "pn"
    GRADE = "grade"
    EGG_SOURCE = "donor_eggs"
    PATIENT = "patient"


RISK_DESCRIPTIONS = {
    Risk.GENETICS: "a genetic result",
    Risk.SURVIVAL: "survival after warming",
    Risk.FATE: "an embryo's fate",
    Risk.PRONUCLEI: "pronuclei",
    Risk.GRADE: "a grade",
    Risk.EGG_SOURCE: "the source of the eggs",
    Risk.PATIENT: "more than one patient, and two patients are never ranked together",
}


def _compile_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


# Header patterns are matched against `split_header`'s words.
_RESULT_HEADERS = {
    Risk.GENETICS: _compile_words(
        r"(?:ni)?pg[tds](?:a|m|sr|p)?|ngs|a?cgh|ccs|cnv|\w*ploid\w*|[kc]ar[yi]ot\w+|geneti\w+"
        r"|genes?|genotype|c(?:h)?romosom\w*|mosai\w+|segmental|mutation|variant|carrier status"
        r"|(?:un)?affected|allele|haplotype|dgp|пг[тдс]|brca|cftr|smn|htt|fmr|hbb|dmd"
        r"|monogenic|translocation|(?:un)?balanced|\w+somy|(?:re ?)?biopsy (?:results?|outcome)"
    ),
    Risk.SURVIVAL: _compile_words(
        r"\w*surviv\w*|lys(?:ed|is)|(?:post|after) ?(?:thaw|warm)\w*"
        r"|uberleb\w+|sobreviv\w+|superviv\w+|survie|sopravvi\w+"
        r"|(?:thaw|warm)\w* (?:results?|outcome|status|ok|success\w*|intact)|^intact$"
    ),
    Risk.FATE: _compile_words(
        r"fate|disposition|decision|destiny|discard\w*|dispos(?:ed|al)|destroyed|transferred|viable"
        r"|viability|(?:un)?usable|utili[sz]\w+|arrest\w*|degenerat\w+|exclude\w*|(?:in)?eligible"
        r"|(?:un)?suitable|avoid|reject\w*|(?:not|for|to) transfer|^(?:f?et|transfer|available)$"
        r"|embryo (?:outcome|use|used)|transfer recommend\w+"
    ),
    Risk.EGG_SOURCE: _compile_words(
        r"donor|donation|donated|recipient|autologous|own (?:eggs?|oocytes?)"
        r"|(?:eggs?|oocytes?|gametes?) (?:source|origin|provider)"
    ),
}
_METADATA_HEADER = _compile_words(
    r"date|time|day|hours?|on|id|no|nr|number|count|total|ref|reference|code|barcode|lab|laboratory"
    r"|provider(?<!egg provider)|operator|embryologist|by|witness|consent\w*|requested|planned"
    r"|indication|cycle|cost|fee|price|method|platform|kit|tube|sent|counsell?(?:or|ing)|age|rate"
    r"|medium|media|batch|lot|reason|priority|order|days|(?:viable|excluded) cells?|for biopsy"
)
_FAVOURABLE_HEADER = _compile_words(
    r"viable|usable|eligible|suitable|available|for transfer|recommended|survived|intact"
)
_EMBRYO_SUBJECT_HEADER = re.compile(
    r"embryo|egg|oocyte|pg[tds]|allele|haplotype|(?:polar body|pb) (?:result|biopsy)"
)
_STAFF_OR_TEXT_HEADER = _compile_words(
    r"embryologist|operator|technician|doctor|physician|clinician|nurse|witness|grader|rater|user"
    r"|staff|notes?(?! (?:no|number))|comments?|remarks?"
)
_OTHER_SUBJECT_HEADER = _compile_words(
    r"sperm|semen|partner|paternal|maternal|parent\w*|father|mother|husband|male|female|uter\w+"
    r"|cavity|tubes|zona|cytoplasm|polar|pb|spindle|smear|hsg|ultrasound|thyroid|payment|invoice"
    r"|indication|history"
)
_EQUIPMENT_HEADER = _compile_words(
    r"incubator|dish|well|slide|drop|position|straw|device|cryo\w*|tank|dewar|cane|canister|goblet"
    r"|rack|location|lot|batch|medium|media|oil|catheter|pipette|microscope|camera|instrument|room"
    r"|chamber|shelf|slot|by|clinic|lab|laboratory|site|centre|center|protocol|model|tube|sample"
    r"|embryo|oocyte|egg|biopsy|image|photo|row|donor"
)
_PERSON_HEADER = _compile_words(
    r"(?:patient|pat|pt|sur|last|family|full) ?name|d ?o ?b|date of birth|birth ?date|born|mrn|nhs"
    r"|(?:hosp|hospital|medical record|patient) (?:no|number|id)|nachname|geburtsdatum|apellidos?"
    r"|cognome|nazwisko|prijmeni|achternaam|sobrenome|soyadi?|nom de famille|фамилия|фио|\w*姓名"
    r"|(?:fecha|date|data) d[ei] (?:nacimiento|naissance|nascita|nascimento)"
)
_COHORT_HEADER = _compile_words(
    r"pa[tcz]ient\w*|pat|pt|couple|client|case|subject|woman|wife|mother|partner|husband|recipient"
    r"|(?:first|given) ?name|forename|initials|^(?:name|nom|nombre|nome|naam|female|cycle|age)$"
    r"|(?:female|maternal) (?:name|id|age)|chart|dossier|uhid|emr|ehr|fall ?(?:nr|nummer)"
    r"|intended parents?|vorname|prenom|pacjent\w*|hasta|пациент\w*|患者\w*|nhc|ipp|urn"
    r"|(?:file|folder|record|cycle|treatment|registration|clinic|family)"
    r" (?:no|nr|number|id|ref|code)"
    r"|(?:opu|retrieval|collection) date|date of (?:egg )?(?:opu|retrieval|collection)"
)
_IDENTIFIER_HEADER = _compile_words(r"id|no|nr|number|ref|reference|code|identifier")
_EVENT_HEADERS = {
    Risk.FATE: re.compile(
        r"(?:date(?:of)?)(?:embryo)?(?:transfer(?:red)?|f?et|discard(?:ed)?|disposal)"
        r"|(?:embryo)?(?:transfer(?:red)?|f?et|discard(?:ed)?|disposal)(?:date|on|no|number)"
        r"|(?:discard|disposal)reason|reason(?:for)?(?:discard(?:ing)?|disposal)"
    ),
    Risk.SURVIVAL: re.compile(
        r"date(?:of)?(?:thaw|warm)(?:ed|ing)?|(?:thaw|warm)(?:ed|ing)?(?:date|on)"
    ),
}

VALUE_PATTERNS = {
    Risk.GENETICS: r"ploid|\bmosai|\b(tri|mono)somy|\bunbalanced\b|^(un|not )?affected\b|^carrier$"
    r"|^(eup|aneu|anu|cxa|abn)$|\bpg[tds]\b.*\b(abnormal|affected|positive)\b|\b4[5-8], ?x"
    r"|^(complex )?ab?normale?( (result|male|female|x[xy]))?$|^[+t](13|16|18|21|22)$|^homozygous"
    r"|^auff(ä|ae)llig$|плоид|整倍体|嵌合",
    Risk.SURVIVAL: r"\b(not|n't|failed to) surviv|\bnon[ -]?surviv|\bfailed (thaw|warm)"
    r"|\b(lysed|died|lost|degenerated?) (at|on|after|during|post)[ -](thaw|warm)"
    r"|\ball cells (lysed|degenerated?|dead)",
    Risk.FATE: r"^(embryo |already )?(transferred|discard(ed)?|disposed|destroyed|arrested"
    r"|degenerated?|deg|lysed|dead|atretic|avoid|no[nt][ -]?viable)"
    r"($|[.,;:(]| [-(\d]| (on|at|d|day) ?(d|day)? ?\d)"
    r"|\b(do not|don't|not for|(not |un)suitable for) (transfer|use)\b|\bdonated to\b"
    r"|\b(was|been|and) (discarded|destroyed)\b|\b(thawed|warmed) (and|&) transferred($| on| \d)"
    r"|\bused (in|for) f?et\b|^(research|not recommended)$"
    r"|^(descartad|desechad|transferid|scartat|trasferit)[oa]$|^(verworfen|détruit|transféré)$",
    Risk.PRONUCLEI: r"\b([013-9]|[12]\.1) ?pn\b|^gv$",
    Risk.GRADE: r"^[1-6] ?[a-d] ?[a-d]$",
    Risk.EGG_SOURCE: r"^(donor|donated|donation|recipient)$|\b(donor|donated) (egg|oocyte)"
    r"|\b(egg|oocyte) (don(or|ation)|recipient)",
}
"""For each risk, a regular expression that finds its values in a lower-case cell."""

_CONTEXTUAL_VALUE_PATTERNS = {
    Risk.SURVIVAL: {
        r"(?:thaw|warm)\w*": r"^(fail(ed|ure)?|dns|lost)$",
        "survival rate": r"^0 ?%?$",
    },
    Risk.FATE: {r"in storage|still (?:frozen|stored)": r"^(no?|false|0)$"},
    Risk.PRONUCLEI: {r"fert\w* (?:check|status|result)|vorkern\w*|pronucle\w+": r"^[013-5]$"},
}
"""For each risk, value patterns that apply only under a header that matches their key."""

PER_EMBRYO_RESULT_PATTERN = r"ploid|somy|affected|unbalanced|^(high|at)[ -]risk$"
"""Values that are an embryo's genetic result, whatever the header, if they vary in a cohort."""

IDENTITY_VALUE_PATTERN = (
    r"^(?:(?i:p|pt|pat|mrn)[-_ ]?\d{2,}|\p{Lu}\p{Ll}+(?:-\p{Lu}\p{Ll}+)?, \p{Lu}\p{Ll}+"
    r"|(?:Mrs?|Ms)\.? \p{Lu}.*)$"
)


def split_header(header: str) -> str:
    """Return the words of `header` in lower case, without accents, separated by single spaces."""
    text = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=[\d\u2e80-\u9fff])", " ", header.replace("#", " no ")
    )
    text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def is_result_header(header: str, risk: Risk) -> bool:
    """Return whether `header` names a result of `risk`, rather than its date, operator or id."""
    words = re.sub(r"\b(?:yes no|day \d)\b", "", split_header(header)).strip()
    if risk not in _RESULT_HEADERS or not _RESULT_HEADERS[risk].search(words):
        return False
    return bool(re.search(r"\b(?:results?|call)$", words)) or not _METADATA_HEADER.search(words)


def is_favourable_header(header: str) -> bool:
    """Return whether a yes under `header` means that the embryo can be transferred."""
    words = split_header(header)
    is_negated = re.search(r"\b(?:not|non|un)\b|pg[tds]|research|discard", words)
    return bool(_FAVOURABLE_HEADER.search(words)) and not is_negated


def get_value_pattern(header: str, risk: Risk) -> str:
    """Return a regular expression that finds values of `risk` in lower-case cells of `header`."""
    words, patterns = split_header(header), [VALUE_PATTERNS[risk]]
    for header_pattern, pattern in _CONTEXTUAL_VALUE_PATTERNS.get(risk, {}).items():
        if _compile_words(header_pattern).search(words):
            patterns.append(pattern)
    return "|".join(patterns)


def get_fates(cells: Iterable[str]) -> dict[str, str]:
    """Return the fate that each of `cells` spells, or nothing if any of them is not a fate."""
    fates = {}
    for cell in cells:
        if (fate := FATE_BY_KEY.get(name_key(cell))) is None:
            return {}
        fates[cell] = fate
    return fates


def is_event_header(header: str, risk: Risk) -> bool:
    """Return whether `header` is filled only after a transfer or disposal (fate), or warming."""
    pattern = _EVENT_HEADERS.get(risk)
    return bool(pattern and pattern.fullmatch(split_header(header).replace(" ", "")))


def is_regrade_header(header: str) -> bool:
    """Return whether `header` names an assessment that supersedes the grade."""
    return bool(
        re.search(r"\b(?:re ?(?:grad|assess)|latest|current|updated)", split_header(header))
    )


def has_other_subject(header: str) -> bool:
    """Return whether `header` describes something other than the embryo or the egg, e.g. sperm."""
    words = split_header(header)
    return bool(_OTHER_SUBJECT_HEADER.search(words)) and not _EMBRYO_SUBJECT_HEADER.search(words)


def is_person_header(header: str) -> bool:
    """Return whether `header` names an attribute that is constant for one patient."""
    words = split_header(header)
    is_other_person = _OTHER_SUBJECT_HEADER.search(words) or _STAFF_OR_TEXT_HEADER.search(words)
    return bool(_PERSON_HEADER.search(words)) and not is_other_person


def is_cohort_header(header: str) -> bool:
    """Return whether different values under `header` suggest different patients."""
    words = split_header(header)
    is_cohort = bool(_COHORT_HEADER.search(words)) and not _STAFF_OR_TEXT_HEADER.search(words)
    return is_cohort or is_person_header(header)


def is_identifier_header(header: str) -> bool:
    """Return whether `header` names an id or a reference number."""
    return bool(_IDENTIFIER_HEADER.search(split_header(header)))


def is_equipment_header(header: str) -> bool:
    """Return whether `header` names equipment, staff, a specimen or free text."""
    words = split_header(header)
    return bool(_EQUIPMENT_HEADER.search(words) or _STAFF_OR_TEXT_HEADER.search(words))


def get_reported_levels(cell: str) -> set[str] | None:
    """Return the PGT levels that `cell` reports, or `None` if it is not a known result."""
    result = parse_genetic_result(cell)
    return None if result is None else {level for level in result if level}
