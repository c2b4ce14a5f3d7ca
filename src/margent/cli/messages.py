"""How the commands end, and what they say on standard error."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def tell(message: object) -> None:
    print(message, file=sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    """A user's mistake ends in one line and exit status 1, and a warning is one line too."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has all it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except KeyboardInterrupt:
            sys.exit(130)
        except OSError as error:
            sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        except MemoryError:
            sys.exit("Error: there is not enough memory for this.")
        except ValueError as error:
            sys.exit(f"Error: {error}")
