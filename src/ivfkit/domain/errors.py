"""The exception for errors that a user can correct."""

from collections.abc import Callable, Sequence


class InputError(ValueError):
    """An invalid argument or unusable input. The message names the cause and the remedy.

    `parameter` is the Python keyword that the remedy concerns, and `{parameter}` in `message`
    marks where it is named. Each keyword in `related` is marked by its own name in braces.
    `str(error)` names them as command-line options; other front ends call `format_message`.
    """

    def __init__(
        self, message: str, *, parameter: str | None = None, related: Sequence[str] = ()
    ) -> None:
        self.parameter, self._template = parameter, message
        self._keywords = {name: name for name in related}
        if parameter:
            self._keywords["parameter"] = parameter
        super().__init__(self.format_message(lambda name: "--" + name.replace("_", "-")))

    def format_message(self, format_parameter: Callable[[str], str]) -> str:
        """Return the message, with each keyword spelled by `format_parameter`."""
        message = self._template
        for marker, keyword in self._keywords.items():
            message = message.replace(f"{{{marker}}}", format_parameter(keyword))
        return message
