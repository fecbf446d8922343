import argparse
import sys
from pathlib import Path

from headcount.cli.loading import add_run_arguments, load_run
from headcount.data.text import read_aligned
from headcount.errors import UserError
from headcount.runs import RunFolder
from headcount.storage import read_json, write_bytes

# Each is (default, lowest, highest, meaning).
AMOUNTS = {
    "sentences": (500, 1, 1_000_000, "use at most this many pairs, evenly spaced"),
    "points": (4, 0, 1000, "amounts of pruning to score; 0 skips pruning"),
    "shuffles": (3, 0, 1000, "random orders to compare with"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--source", type=Path, metavar="FILE", help="by default the run's validation sentences")
    parser.add_argument("--reference", type=Path, metavar="FILE")
    parser.add_argument("--encoding", default="utf-8", help="of both files")
    for name, (default, _, _, meaning) in AMOUNTS.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"{meaning} ({default})")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="for the CSV files and figures; RUN/heads by default"
    )


def stored_validation(folder: RunFolder) -> tuple[Path, Path]:
    wanted = read_json(folder.result)["val"]["set_hash"] if folder.result.exists() else None
    for scores in sorted(folder.path.glob("evaluations/*/scores.json")):
        if read_json(scores)["set_hash"] == wanted:
            return scores.with_name("sources.txt"), scores.with_name("references.txt")
    raise UserError(f"{folder.path} holds no validation sentences; name some with --source and --reference")


def run(args: argparse.Namespace) -> None:
    folder = RunFolder.finished(args.run)
    for name, (_, lowest, highest, _) in AMOUNTS.items():
        if not lowest <= getattr(args, name) <= highest:
            raise UserError(f"--{name} {getattr(args, name)} is out of range; choose from {lowest} to {highest}")
    if (args.source is None) != (args.reference is None):
        raise UserError("--source and --reference go together; give both or neither")
    files = (args.source, args.reference) if args.source else stored_validation(folder)
    sides = read_aligned(files[0], files[1], args.encoding if args.source else "utf-8", "--encoding")
    if not (usable := [pair for pair in zip(*sides, strict=True) if all(pair)]):
        raise UserError(f"{files[0]} and {files[1]} have no pair of sentences")
    out = args.out or folder.path / "heads"
    out.mkdir(parents=True, exist_ok=True)
    translator = load_run(args)
    for path, sentences in zip(files, sides, strict=True):
        try:
            translator.encode(sentences)
        except UserError as error:
            raise UserError(f"{path}, {error}") from None

    import pandas as pd
    from rich.console import Console
    from rich.progress import track

    from headcount.analysis import figures, terminal
    from headcount.analysis.importance import pruning_counts, pruning_curves
    from headcount.analysis.survey import survey
    from headcount.data.corpus import EvalSet
    from headcount.observation import sample

    def store(name: str, table: pd.DataFrame) -> list[Path]:
        write_bytes(out / f"{name}.csv", table.to_csv(index=False, float_format="%.6g").encode())
        return [out / f"{name}.png", out / f"{name}.pdf"]

    pairs = sample(EvalSet(files[0].name, *map(list, zip(*usable, strict=True))), args.sentences)
    heads = survey(translator, pairs)
    terminal.show_heads(heads, len(pairs))
    for earlier in ("csv", "png", "pdf"):  # they may be of other sentences
        (out / f"pruning.{earlier}").unlink(missing_ok=True)
    figures.draw_heads(heads, store("heads", heads))
    if args.points:
        counts, tokenize = pruning_counts(len(heads), args.points), read_json(folder.config)["data"]["bleu_tokenize"]
        points = pruning_curves(translator, pairs, tokenize, heads["importance"].to_numpy(), counts, args.shuffles)
        total, hidden = len(counts) * (1 + args.shuffles), not sys.stderr.isatty()
        pruning = pd.DataFrame(
            track(points, "Pruning", total, console=Console(stderr=True), transient=True, disable=hidden)
        )
        terminal.show_pruning(pruning, translator.search["beam"])
        figures.draw_pruning(pruning, store("pruning", pruning))
    print(f"Tables and figures: {out}")
