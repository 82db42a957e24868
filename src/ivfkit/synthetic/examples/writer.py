"""Writing of the example files."""

from itertools import chain
from pathlib import Path

import cv2
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.io.files import make_private_directory
from ivfkit.io.tables.writer import encode_table
from ivfkit.synthetic.examples.images import iter_example_images
from ivfkit.synthetic.examples.tables import build_example_tables


def write_examples(directory: Path) -> None:
    """Write the examples to `directory`; raise `InputError` if it contains other files.

    A clinic's own files could have the same names, so nothing is overwritten.
    """
    if any(
        not path.name.startswith((".", "synthetic-"))
        for path in make_private_directory(directory).iterdir()
    ):
        raise InputError(f"{directory} contains other files. Choose an empty folder.")
    for name, content in chain(build_example_tables().items(), iter_example_images()):
        path = directory / name
        make_private_directory(path.parent)
        path.write_bytes(
            encode_table(content, path.suffix)
            if isinstance(content, pl.DataFrame)
            else cv2.imencode(path.suffix, content)[1].tobytes()
        )
