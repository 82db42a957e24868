"""Columns and header classifiers of the tables that outcome models are trained on."""

import re
from dataclasses import replace
from enum import IntEnum

from ivfkit.domain.columns import EVENTS, STANDARD, Column, name_key
from ivfkit.domain.columns.column import define_column
from ivfkit.domain.columns.patient import OUTCOME
from ivfkit.domain.errors import InputError

PATIENT_COLUMNS = {
    **STANDARD,
    "second_grade": Column("second_grade", "text", ("grade 2", "second embryo grade")),
}
"""The columns accepted as one patient's values, whether or not a model uses them."""
MAX_TRANSFER_SIZE = 4
TRANSFER_ID = replace(
    define_column("transfer", "text", "transfer id, transfer no, transfer number, transfer date"),
    unknown=("no", "none", "0"),
)
TRANSFER_SIZE = replace(
    define_column("embryos_transferred", "count", "number transferred, n transferred"),
    low=0,
    high=MAX_TRANSFER_SIZE,
)
OUTCOME_COUNT = replace(
    OUTCOME,
    kind="category",
    levels={
        "0": ("no", "n", "false", "nein", "non", *OUTCOME.levels["no"]),
        "1": ("yes", "y", "true", "ja", "oui", *OUTCOME.levels["yes"]),
        **{str(count): () for count in range(2, MAX_TRANSFER_SIZE + 2)},
    },
)


class CycleStep(IntEnum):
    """The step of a cycle at which a model is applied; later values cannot be features."""

    CONSULTATION = 0
    RETRIEVAL = 1
    TRANSFER = 2

    @classmethod
    def from_name(cls, name: str) -> CycleStep:
        spellings = {"beforetreatment": "consultation", "afterretrieval": "retrieval"}
        key = name_key(name)
        try:
            return cls[spellings.get(key, key).upper()]
        except KeyError:
            raise InputError(
                f'"{name}" is not a step of a cycle. Choose consultation, retrieval or transfer.'
            ) from None

    def __str__(self) -> str:
        return self.name.lower()


_METADATA_HEADER = re.compile(
    r"^(index|rows?|unnamed.*|column \d+|nr|no|number|dob|year.*|(cycle|treatment) year)$"
    r"|\b(date|id|ids|uuid|name|surname|mrn|nhs|passport|address|phone|email|notes?|comments?)\b"
    r"|\b(record|case|chart|file|row|serial) (no|nr|number|code)\b"
)
_TRANSFER_COUNT_HEADER = re.compile(
    r"((number|no|num|n) (of )?)?(embryos? transferr?ed|transferr?ed embryos)"
    r"|(number|no|num|n) transferr?ed"
)
_HISTORY_HEADER = re.compile(r"\b(prev\w*|prior|past|history|earlier)\b")
_TRANSFER_STEP_HEADER = re.compile(
    r"\b(embryos?|blast\w*|transferr?\w*|fertili[sz]\w+|\d?pn|icsi|stage|grade|day$|pgt\w*|icm|te"
    rf"|expansion|cleavage|frozen|stored|vitrified|{'|'.join(EVENTS).lower()})\b"
)
_RETRIEVAL_STEP_HEADER = re.compile(
    r"\b(oocytes?|(?<!donor )eggs|mii|endometri(um|al)|trigger|retriev\w+)\b"
)
_POST_OUTCOME_HEADER = re.compile(
    r"\b(outcome|births?|livebirths?|born|bab(y|ies)|twins?|deliver(y|ed|ies)|miscarr\w+|ectopic"
    r"|pregnan(t|cy)|gestation\w*|sacs?|heart(beats?)?|fo?et(al|us(es)?)|implant\w+|neonat\w+"
    r"|birthweight|lbr?|fhb?|bhcg|(beta|β|serum) hcg|hcg (test|result|positive|level))\b"
)
_PRE_OUTCOME_HEADER = re.compile(
    r"\b(prev\w*|prior|past|history|hx|earlier|last|recurrent|since|trying|trigger"
    r"|(year|date) of birth|birth (year|date)|preimplant\w+|pre implant\w+|disease)\b"
)
_EMBEDDING_HEADER = re.compile(r"(.*embedding|embed|emb)[ _.-]*\d+", re.IGNORECASE)
_HOUR_SUFFIX = re.compile(r"(?<![\d.])(\d{1,3}) ?h(?:pi|ours?|rs?)?\W*$", re.IGNORECASE)
POST_CLEAVAGE_HEADER = re.compile(
    r"\b(blast\w*|grade\w*|arrest\w*|stage|biops\w+|tubed|\w*ploid\w*|transfer\w*|fr(ee|o)z\w+|cryo\w*"
    r"|discard\w*|use?able|fate|morula|expan\w+|hatch\w*|d(ay)? ?[4-7])\b"
)
PLOIDY_HEADER = re.compile(
    r"\b(\w*ploid\w*|mosaic\w*|chr\w*|wchr|karyo\w*|transfer\w*|pgt\w*|pgd)\b"
)
TARGET_HEADERS = {
    "usable": r"\b(use?able|utili[sz]\w+)\b",
    "blastocyst": r"\bblast\w*",
    "euploid": r"\b(euploidy?|ploidy|pgt|pgta|pgs)\b",
    "live-birth": r"\b(births?|livebirths?|born|bab(y|ies)|deliver\w+|lb)\b",
    "heartbeat": r"\b(heart\w*|fhb?|fca)\b",
    "implantation": r"\b(implant\w*|sacs?|kid|pregnan\w+)\b",
}


def split_header_words(name: str) -> str:
    """Return the words of `name` in lower case: `LiveBirth` and `live_birth` give `live birth`."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])|[\W_]+", " ", name).casefold().strip()


def is_metadata_header(name: str) -> bool:
    """Return whether `name` denotes an identifier, a date or free text."""
    words = split_header_words(name)
    return bool(_METADATA_HEADER.search(words)) and not words.startswith("years")


def is_transfer_count_header(name: str) -> bool:
    """Return whether `name` denotes the number of embryos transferred."""
    return bool(_TRANSFER_COUNT_HEADER.fullmatch(split_header_words(name)))


def is_cycle_ending_count(name: str) -> bool:
    return name in ("oocytes", "embryos_available") or is_transfer_count_header(name)


def infer_cycle_step(name: str) -> CycleStep:
    """Return the step at which the column `name` becomes known; the default is consultation."""
    words = split_header_words(name)
    if _HISTORY_HEADER.search(words):
        return CycleStep.CONSULTATION
    if _TRANSFER_STEP_HEADER.search(words):
        return CycleStep.TRANSFER
    return CycleStep.RETRIEVAL if _RETRIEVAL_STEP_HEADER.search(words) else CycleStep.CONSULTATION


def is_outcome_header(name: str) -> bool:
    """Return whether `name` denotes a value that is known only after treatment."""
    words = split_header_words(name)
    return bool(_POST_OUTCOME_HEADER.search(words)) and not _PRE_OUTCOME_HEADER.search(words)


def is_embedding_header(name: str) -> bool:
    return bool(_EMBEDDING_HEADER.fullmatch(name))


def parse_header_hours(name: str) -> float | None:
    """Return the hour suffix of the header `name`, such as 44 for `area_44h`, or `None`."""
    match = _HOUR_SUFFIX.search(name)
    return float(match[1]) if match else None
