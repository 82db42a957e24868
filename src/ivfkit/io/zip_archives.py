"""Size-bounded reading of untrusted zip files: workbooks, models and compressed tables."""

import zipfile
import zlib

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)
"""The exceptions of `zipfile` for a file that is damaged, has a password or lacks a member."""


def get_uncompressed_size(archive: zipfile.ZipFile) -> int:
    """Return the total declared size in bytes of the members of `archive`."""
    return sum(member.file_size for member in archive.infolist())


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return at most the declared size of member `name`.

    `ZipFile.read` would decompress first and compare with the declared size afterwards.
    """
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("its compression method is unsupported")  # its output cannot be bounded
    with archive.open(member) as file:
        return file.read(member.file_size)
