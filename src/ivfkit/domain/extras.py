"""Checks for optional dependencies."""

from importlib.util import find_spec

from ivfkit.domain.errors import InputError


def require_extra(module: str, extra: str, library_name: str, alternative: str = "") -> None:
    """Raise `InputError`, naming the `extra` to install, if `module` is missing."""
    if find_spec(module) is None:
        remedy = f"Add it with: pip install 'ivfkit[{extra}]'"
        raise InputError(f"{library_name} is not installed. {remedy}\n{alternative}".strip())
