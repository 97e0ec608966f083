"""How a command ends. The status is 1 for bad input, 2 for a malformed command line and 130 after Ctrl-C."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from raymorph.errors import UserError, explain

MALFORMED_STATUS = 2
INTERRUPTED_STATUS = 130
INTERRUPT_DELAY_SECONDS = 0.01


class UsageError(Exception):
    """The command line is malformed: it has an unknown flag, lacks a value, or has a word where a number belongs."""


def print_and_exit(text: str) -> NoReturn:
    """Ends the command successfully with this text, such as its help."""
    sys.stdout.write(f"{text}\n")  # In one write, so that `| head` cannot break the pipe halfway.
    sys.exit(0)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turns a user's mistake, a refusal of the disk or Ctrl-C into a message and an exit status, with no traceback."""
    previous_hook = sys.unraisablehook
    sys.unraisablehook = _repeat_lost_interrupt
    try:
        yield
    except UsageError as error:
        print(f"raymorph: {error}", file=sys.stderr)
        sys.exit(MALFORMED_STATUS)
    except (UserError, OSError) as error:
        sys.exit(f"raymorph: {explain(error)}")  # Python prints the text, and exits with status 1.
    except KeyboardInterrupt:
        print("raymorph: interrupted; what was stored is safe, so run the same command to go on", file=sys.stderr)
        # Threads that Ray leaves in mid-call can crash the interpreter's teardown, so that is skipped.
        atexit.register(os._exit, INTERRUPTED_STATUS)
        sys.exit(INTERRUPTED_STATUS)
    finally:
        sys.unraisablehook = previous_hook


def _repeat_lost_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Sends Ctrl-C again if it landed in a destructor. Python drops it there, and the command would run on."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(INTERRUPT_DELAY_SECONDS, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)
