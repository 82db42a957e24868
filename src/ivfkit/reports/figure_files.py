"""Export of a document's figures as separate SVG files."""

import re
from collections import Counter
from pathlib import Path

from ivfkit.io.files import make_private_directory, write_atomically
from ivfkit.reports.document import Document, Figure


def write_figures(document: Document, directory: Path) -> list[Path]:
    """Write each figure of `document` to `directory` as `NAME.svg`, and return the paths."""
    make_private_directory(directory)
    paths: list[Path] = []
    stem_counts = Counter[str]()
    for block in document.blocks:
        if isinstance(block, Figure):
            # A name may hold a column's name, which must not steer the path.
            stem = re.sub(r"\W+", "-", block.name.lower()).strip("-")[:60] or "figure"
            stem_counts[stem] += 1
            paths.append(
                directory
                / (f"{stem}.{stem_counts[stem]}.svg" if stem_counts[stem] > 1 else f"{stem}.svg")
            )
            write_atomically(paths[-1], block.draw().encode())
    return paths
