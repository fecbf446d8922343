"""Time and memory of the commands that neither train nor report, on a small input and one ten times as large.

The inputs are NTREX's news sentences, which are longer than Multi30k's and which nothing here was tuned on.

HEADCOUNT_DATA=FOLDER python benchmarks/each_command.py RUN
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from commands import HEADCOUNT, ntrex_files, show_cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", help="a finished English-German run; a copy of it is used")
    args = parser.parse_args()
    sides = [file.read_text("utf-8").splitlines() for file in ntrex_files()]
    with tempfile.TemporaryDirectory() as scratch:
        run, files = shutil.copytree(args.run, f"{scratch}/run"), [Path(scratch, name) for name in ("en", "de")]

        def show(size: str, command: str, *arguments) -> None:
            options = {"stdout": subprocess.DEVNULL, "env": os.environ | {"HEADCOUNT_CACHE": f"{scratch}/cache"}}
            show_cost(f"{command}, {size}", [*HEADCOUNT, command, *arguments], **options)

        for scale in (1, 10):
            for file, lines in zip(files, sides, strict=True):
                file.write_text("".join(f"{line}\n" for line in lines[:: 10 // scale]), "utf-8")
            count, pair = len(sides[0][:: 10 // scale]), ["--source", files[0], "--reference", files[1]]
            show(f"{count:,} lines", "translate", run, files[0])
            show(f"{count:,} pairs", "evaluate", run, *pair)
            show(f"{count:,} pairs", "data", "data=files", f"data.train=[{files[0]},{files[1]}]", "data.held_out=10")
            show(f"{10 * scale} pairs", "heads", run, *pair, "--sentences", 10 * scale)
            sentences = [" ".join(" ".join(lines).split()[: 5 * scale]) for lines in sides]
            show(f"{5 * scale} words", "attention", run, sentences[0], "--target", sentences[1])
        for model in ("tiny", "base"):
            show(model, "check", f"model={model}")


if __name__ == "__main__":
    main()
