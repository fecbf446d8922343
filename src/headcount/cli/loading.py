"""The arguments of commands that use a finished run."""

import argparse
from typing import TYPE_CHECKING

from headcount.errors import UserError
from headcount.limits import MAX_BEAM
from headcount.runs import RunFolder

if TYPE_CHECKING:
    from headcount.translator import Translator


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--trust", action="store_true", help="let the run import the outside code that it names")
    parser.add_argument("--beam", type=int, help="beam size; by default the run's own")


def load_run(args: argparse.Namespace) -> "Translator":
    RunFolder.finished(args.run)  # a wrong path need not wait for torch

    from headcount.hardware import keep_freed_memory
    from headcount.translator import load

    if args.beam is not None and not 1 <= args.beam <= MAX_BEAM:
        raise UserError(f"--beam {args.beam} is out of range; choose from 1 to {MAX_BEAM}")
    keep_freed_memory()
    translator = load(args.run, trust=args.trust)
    if args.beam is not None:
        translator.search["beam"] = args.beam
    return translator
