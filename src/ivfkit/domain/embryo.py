"""Developmental stages, and the regions and cells in an image of an embryo."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

MAX_CELLS = 9  # stands for nine or more
MAX_PRONUCLEI = 3  # stands for three or more


class Disc(NamedTuple):
    """A cell as a circle in an image; `centre` is `x + yj`."""

    centre: complex
    radius: float


class Stage(StrEnum):
    ZYGOTE = "zygote"
    CLEAVAGE = "cleavage"
    MORULA = "morula"
    BLASTOCYST = "blastocyst"


class Region(IntEnum):
    """A pixel's class. `CELLS` is trophectoderm in a blastocyst; `NUCLEUS` is a pronucleus in a
    zygote.
    """

    BACKGROUND = 0
    ZONA = 1
    PERIVITELLINE = 2
    CELLS = 3
    CAVITY = 4
    ICM = 5
    HERNIA = 6
    FRAGMENT = 7
    NUCLEUS = 8
