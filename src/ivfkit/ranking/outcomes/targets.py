"""The outcomes that an embryo model can predict."""

import re
from enum import StrEnum

from ivfkit.domain.columns.outcomes import TARGET_HEADERS, split_header_words
from ivfkit.domain.errors import InputError


class OutcomeTarget(StrEnum):
    """Ordered latest first, so that a header naming several resolves to the latest."""

    LIVE_BIRTH = "live-birth"
    HEARTBEAT = "heartbeat"
    IMPLANTATION = "implantation"
    EUPLOID = "euploid"
    USABLE = "usable"
    BLASTOCYST = "blastocyst"

    @classmethod
    def from_header(cls, name: str) -> OutcomeTarget | None:
        """Return the target that the header `name` denotes, or `None`."""
        words = split_header_words(name)
        return next((target for target in cls if re.search(TARGET_HEADERS[target], words)), None)

    @classmethod
    def from_name(cls, name: str) -> OutcomeTarget:
        if target := cls.from_header(name):
            return target
        raise InputError(f'"{name}" is not a target. Choose from {", ".join(cls)}.')

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]

    @property
    def needs_transfer(self) -> bool:
        """Whether the outcome is observed only for transferred embryos."""
        return self in ("live-birth", "heartbeat", "implantation")

    @property
    def is_development(self) -> bool:
        return self in (OutcomeTarget.BLASTOCYST, OutcomeTarget.USABLE)


_DESCRIPTIONS = {
    OutcomeTarget.USABLE: "a usable blastocyst",
    OutcomeTarget.BLASTOCYST: "blastocyst formation",
    OutcomeTarget.EUPLOID: "a euploid result",
    OutcomeTarget.LIVE_BIRTH: "live birth",
    OutcomeTarget.HEARTBEAT: "a fetal heartbeat",
    OutcomeTarget.IMPLANTATION: "implantation",
}
BIOPSY_CAUTION = (
    "The ploidy figure sets a priority for biopsy. It is not a diagnosis, and it neither orders "
    "transfers nor rules an embryo in or out."
)
