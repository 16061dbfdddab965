"""Text for a terminal."""

import re

from rich.text import Text

# Control characters, and those that reverse the direction of what follows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(value: object, style: str = "") -> Text:
    """Text that the terminal shows, and does not obey."""
    return Text(_UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], str(value)), style)
