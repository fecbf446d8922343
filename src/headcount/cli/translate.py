import argparse
import queue
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from headcount.cli.loading import add_run_arguments, load_run
from headcount.data.text import read_lines
from headcount.errors import UserError

CHUNK_LINES = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="one sentence to a line; by default stdin")
    parser.add_argument("--encoding", default="utf-8", help="of the input; the output is always UTF-8")


class Arrivals:
    """Reads ahead, so that a file goes in large batches while a line typed by hand is answered at once."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.queue: queue.Queue[str | Exception | None] = queue.Queue(CHUNK_LINES)
        threading.Thread(target=self.read, args=(lines,), daemon=True).start()

    def read(self, lines: Iterator[str]) -> None:
        try:
            for line in lines:
                self.queue.put(line)
            self.queue.put(None)
        except Exception as error:
            self.queue.put(error)

    def __iter__(self) -> Iterator[list[str]]:
        while True:
            items = [self.queue.get()]
            items += [self.queue.get() for _ in range(self.queue.qsize())]
            yield [item for item in items if isinstance(item, str)]
            if isinstance(items[-1], Exception):
                raise items[-1]
            if items[-1] is None:
                return


def run(args: argparse.Namespace) -> None:
    # Not `sys.stdin`: Python aborts at exit if a thread is still waiting on that.
    source = open(sys.stdin.fileno(), "rb", closefd=False) if args.file == "-" else Path(args.file)  # noqa: SIM115
    chunks = Arrivals(read_lines(source, args.encoding, "--encoding"))
    translator, done, capped = load_run(args), 0, 0
    for lines in chunks:
        try:
            hypotheses = translator.decode(translator.encode(lines, first_line=done + 1))
        except UserError as error:
            raise UserError(f"{'stdin' if args.file == '-' else args.file}, {error}") from None
        print("".join(f"{line}\n" for line in translator.text(hypotheses)), end="", flush=True)
        done, capped = done + len(lines), capped + sum(hypothesis.capped for hypothesis in hypotheses)
    if capped:
        print(f"{capped} of {done} translations hit the length cap", file=sys.stderr)
