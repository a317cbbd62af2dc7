"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can mend. The message names the file, the cause and the remedy."""


def unknown(kind: str, given: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(given, names, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {given!r}. {hint}")
