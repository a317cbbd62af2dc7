"""The one error that users are meant to see, and how a command shows it."""

import contextlib
import difflib
import io
import logging
import signal
import sys
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A mistake that the user can mend. The message names the file, the cause and the remedy."""


def unknown(kind: str, given: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(given, names, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {given!r}. {hint}")


def explain(error: UserError | OSError) -> str:
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror}. Check the path, its permissions and the free disk space."
    return str(error)


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Sends logs to stderr, and ends a user's mistake with one message and no traceback."""
    logger = logging.getLogger("avsal_jax")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a file name's script.
        sys.stdout.reconfigure(errors="backslashreplace")
    # As an exception, a termination lets half-written outputs be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except BrokenPipeError:
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
