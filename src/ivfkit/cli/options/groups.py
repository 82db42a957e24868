"""Groups of options that are declared once and shared by several commands."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter
from typing import Any, get_args, get_type_hints, is_typeddict


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with each field of a `TypedDict` or dataclass parameter as an option.

    A `TypedDict` has no defaults, so its flags default to `False` and its other options to `None`.
    """
    parameters: list[Parameter] = []
    groups: dict[str, tuple[Callable[..., object], list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if members := _list_group_parameters(parameter.annotation):
            groups[name] = parameter.annotation, [member.name for member in members]
        parameters += members or [parameter]

    @wraps(command)
    def call_command(**arguments: Any) -> None:
        group_values = {}
        for name, (group, names) in groups.items():
            group_values[name] = group(**{member: arguments.pop(member) for member in names})
        command(**arguments, **group_values)

    parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_command


def _list_group_parameters(group: Any) -> list[Parameter]:
    if isinstance(group, type) and is_dataclass(group):
        return list(inspect.signature(group).parameters.values())
    if not is_typeddict(group):
        return []
    return [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            annotation=hint,
            default=False if get_args(hint)[0] is bool else None,
        )
        for name, hint in get_type_hints(group, include_extras=True).items()
    ]
