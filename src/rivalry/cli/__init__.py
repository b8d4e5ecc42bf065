"""The `rivalry` command: a thin edge over the Python interface. Heavy imports wait until a command runs."""

import errno
import gc
import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from rivalry.cli import detector, explore, serve, study
from rivalry.cli.common import show
from rivalry.errors import RivalryError, first_line
from rivalry.settings.base import explain

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = App(
    name="rivalry",
    help="Where a language model's SAE features compete when it is unsure, and whether that matters.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
sae = App(name="sae", help="Train sparse autoencoders, or check their health.")
sae.command(study.train)
sae.command(study.check)
app.command(sae)
app.command(study.explain_text, name="explain")
app.command(explore.explore)
for command in (*detector.COMMANDS, study.study, study.report, study.questions, serve.serve):
    app.command(command)


def _with_ray_address(arguments: Sequence[str]) -> list[str]:
    """--ray alone means a local cluster. The parser has no options whose value may be left out."""
    following = [*arguments[1:], "--"]
    pairs = zip(arguments, following, strict=False)
    return ["--ray=local" if word == "--ray" and after.startswith("-") else word for word, after in pairs]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    if arguments is None:  # the process is the command's own
        # The libraries' imports make a million objects that last. Python would search them for cycles again and again.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack an answer's letters
    try:
        app(_with_ray_address(sys.argv[1:] if arguments is None else arguments), print_error=False, exit_on_error=False)
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RivalryError, CycloptsError, OSError) as error:
        cause = error.__cause__
        message = explain(cause) if isinstance(cause, ValidationError) else str(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message = f"The disk is full ({error}). Make room, and the same command resumes the finished work."
        show("error:", " ".join(message.split()), file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except MemoryError as error:
        show(f"error: Memory ran out ({first_line(error)}). Finished work is kept.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        show("Stopped. Finished work is kept, and the same command resumes it.", file=sys.stderr)
        return 130
    return 0
