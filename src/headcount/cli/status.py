import argparse
import os
from collections import Counter
from pathlib import Path

from headcount.errors import UserError
from headcount.runs import RunFolder
from headcount.storage import read_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("runs"),
        metavar="FOLDER",
        help="of runs, of a study, or of one run",
    )


def titled_runs(folder: Path) -> dict[Path, str]:
    """Each run with the arms that use it."""
    is_study = (folder / "manifest.json").is_file()
    titles: dict[Path, list[str]] = {}
    for file in [folder / "manifest.json"] if is_study else sorted(folder.glob("studies/*/manifest.json")):
        manifest = read_json(file)
        for arm in manifest["arms"]:
            for entry in arm["runs"]:
                path = Path(os.path.relpath((file.parent / entry["run"]).resolve()))
                titles.setdefault(path, []).append(f"{manifest['name']}: {arm['name']}, seed {entry['seed']}")
    for path in [] if is_study else [folder, *sorted(folder.iterdir())]:
        if RunFolder(path).log.is_file() or RunFolder(path).config.is_file():
            titles.setdefault(Path(os.path.relpath(path.resolve())), [])
    return {path: "; ".join(names) or summary(RunFolder(path)) for path, names in titles.items()}


def summary(run: RunFolder) -> str:
    if not run.config.is_file():
        return ""
    config = read_json(run.config)["config"]
    model = config["model"]
    return f"{config['data']['name']}, width {model['d_model']}, {model['heads']} heads, seed {config['seed']}"


def run(args: argparse.Namespace) -> None:
    if not args.folder.is_dir():
        raise UserError(f"{args.folder} is not a folder; name the one that out= was set to")
    counts: Counter[str] = Counter()
    for path, title in titled_runs(args.folder).items():
        folder = RunFolder(path)
        state = folder.state()
        status = "not started" if state["status"] == "missing" else state["status"]
        counts[status] += 1
        details = [f"step {state['step']:,}/{state['steps']:,}"] if "step" in state else []
        if note := state.get("cause") or state.get("phase"):
            details.append(note)
        if status == "done":
            details.append(f"test BLEU {read_json(folder.result)['test']['bleu']:.2f}")
        elif folder.log.exists():
            details.append(f"log: {folder.log}")
        print(f"{status:<11}  {path}  {title}  {'; '.join(details)}".rstrip())
    print(", ".join(f"{count} {status}" for status, count in counts.items()) or f"There are no runs in {args.folder}")
