"""What the page says when the library refuses something."""

from unspur.errors import InputError
from unspur.progress import log
from unspur.report.without_commands import names_command, without_commands

_ASK = "Whoever started this review can see more in its terminal."


def told(error: InputError) -> str:
    """A message that names a command goes whole to the terminal, where it can be followed."""
    message = str(error)
    if not names_command(message):
        return message
    log.warning("%s", message)
    return f"{without_commands(message) or 'That did not work.'} {_ASK}"
