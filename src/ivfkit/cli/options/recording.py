"""The options of the commands that read recordings."""

from pathlib import Path
from typing import Annotated, TypedDict

import typer

Recordings = Annotated[
    list[Path], typer.Argument(help="Folders of frames, slides, videos, TIFF stacks or .pdb files.")
]
Annotations = Annotated[
    Path | None,
    typer.Option(metavar="TABLE", help="The lab's events, in EmbryoViewer's or MIRI's columns."),
]
Segmenter = Annotated[
    Path | None, typer.Option(metavar="M", help="Find embryos with a model from `train segmenter`.")
]


class TimingArguments(TypedDict):
    times: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="A table of each frame's hours after insemination."),
    ]
    interval: Annotated[
        float | None,
        typer.Option(metavar="MINUTES", help="The time between frames; needs --start."),
    ]
    start: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="The first frame's hour after insemination."),
    ]
