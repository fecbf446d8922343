"""`headcount COMMAND`: finds the command's module and turns a user's mistake into one line."""

import argparse
import gc
import io
import os
import sys
from importlib import import_module
from typing import NoReturn

from headcount.errors import UserError

# Each is a module here with `add_arguments(parser)` and `run(args) -> int | None`, imported only when chosen.
COMMANDS = {
    "train": "train one model, or a sweep with -m",
    "study": "train every arm and seed of a study and report on it",
    "status": "show done, running, interrupted, diverged and failed runs",
    "report": "rebuild a study's report from its stored results",
    "translate": "translate text with a finished run, line for line",
    "evaluate": "score a finished run on a test set",
    "heads": "rank a run's attention heads and prune them",
    "attention": "draw each head's attention for one sentence",
    "data": "audit a corpus",
    "check": "run the variant contracts on a configuration",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


def dispatch(argv: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    parser = Parser(
        prog="headcount",
        usage="headcount COMMAND [ARGUMENTS]",
        description="Ablations of the Transformer: one study file in, a defensible table out.",
        epilog="commands:\n" + "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="`headcount COMMAND --help` says more")
    name = parser.parse_args(argv[:1]).command
    command = import_module(f"headcount.cli.{name}")
    parser = Parser(prog=f"headcount {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    return command.run(parser.parse_intermixed_args(argv[1:])) or 0


def main() -> int:
    try:
        return dispatch(sys.argv[1:])
    except BrokenPipeError:
        # The reader has what it wanted, as with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"headcount: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        if "triton" not in sys.modules:  # it would list its uncollected objects as leaks
            gc.freeze()  # or the exit spends a fifth of a second collecting what torch imported
