"""Time headcount and its peers in turn on the same work, and print the ratios. Run it on a quiet machine."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import peer_eole
import peer_torch
from commands import HEADCOUNT, NO_DECODING, WORKLOAD, ntrex, run, seconds, training_speed

import headcount
from headcount.cores import usable_cores
from headcount.hardware import best_accelerator, has_fast_bf16, keep_freed_memory
from headcount.model.residual import PreNorm
from headcount.runs import RunFolder
from headcount.storage import read_json

HERE = Path(__file__).resolve().parent
PEERS = ["torch==2.13.0", "eole==0.6.4", "aiohttp", "ctranslate2==4.9.5"]
VARIANTS = [
    *(f"positions={name}" for name in ("learned", "none", "rotary", "alibi", "relative")),
    *("norm=post", "normalizer=rms", "model.heads=1", "model.heads=8", "model.heads=16", "model.heads=32"),
    *("mixer=windowed", "mixer=convolution", "mixer=lstm", "attention=additive"),
]


def peers(args) -> Path:
    if not (args.peers / "bin/eole").exists():
        run([args.peer_python, "-m", "venv", args.peers])
        run([args.peers / "bin/pip", "install", *PEERS])
    return args.peers


def in_turn(repeats: int, *measures) -> list[float]:
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def show_training(args, title: str, ours, peer_name: str, theirs) -> None:
    mine, peer = in_turn(args.repeats, ours, theirs)
    print(f"{title}: headcount {mine:,.0f} tokens/s, {peer_name} {peer:,.0f}: {mine / peer:.2f}x")


def against_eole(args, title: str, overrides: list[str], steps: int, bf16: bool) -> None:
    settings = ["trainer.accelerator=cpu", *([] if bf16 else ["trainer.precision=32-true"])]
    ours = partial(training_speed, overrides + settings, steps)
    theirs = partial(peer_eole.training_speed, peers(args), overrides, steps, bf16)
    show_training(args, f"{title} in {'bf16' if bf16 else 'fp32'}", ours, "eole", theirs)


def sweep_seconds(out: str, steps: int, *launcher: str) -> float:
    sweep = ["seed=range(1,9)", f"trainer.max_steps={steps}", "wandb.mode=offline", f"out={out}"]
    return seconds([*HEADCOUNT, "train", "-m", *WORKLOAD, *NO_DECODING, *sweep, *launcher])


def tiny(args) -> None:
    against_eole(args, "tiny on Multi30k", WORKLOAD, 50, has_fast_bf16("cpu"))


def fp32(args) -> None:
    against_eole(args, "tiny on Multi30k", WORKLOAD, 30, bf16=False)


def base(args) -> None:
    against_eole(args, "base on NTREX", [*WORKLOAD, *ntrex(), "model=base"], 10, has_fast_bf16("cpu"))


def torch(args) -> None:
    """On the GPU if there is one."""
    overrides = [*WORKLOAD, f"model={args.model}"]
    steps = 200 if best_accelerator() == "cuda" else 30
    ours, theirs = (partial(speed, overrides, steps) for speed in (training_speed, peer_torch.training_speed))
    show_training(args, f"{args.model} on Multi30k", ours, "nn.Transformer", theirs)


def torch_study(args) -> None:
    """A study of eight `tiny` runs from start to report, against the bare loop's speed with one run at a time."""
    steps = 2000 if best_accelerator() == "cuda" else 40

    def eight_runs() -> float:
        with tempfile.TemporaryDirectory() as out:
            taken = sweep_seconds(out, steps)
            runs = [RunFolder(result.parent) for result in Path(out).glob("*/result.json")]
            return sum(folder.read_history()[-1]["tokens"] for folder in runs) / taken

    theirs = partial(peer_torch.training_speed, WORKLOAD, min(steps, 200))
    show_training(args, "a study of tiny on Multi30k", eight_runs, "nn.Transformer", theirs)


def variants(args) -> None:
    measures = [partial(training_speed, [*WORKLOAD, *variant], 15) for variant in ([], *([v] for v in VARIANTS))]
    baseline, *speeds = in_turn(args.repeats, *measures)
    print(f"baseline: {baseline:,.0f} tokens/s")
    for variant, speed in zip(VARIANTS, speeds, strict=True):
        print(f"{variant}: {baseline / speed:.2f}x its time for each token")


def study(args) -> None:
    """Eight runs from start to report, with the automatic number at once and with each that could be set by hand."""

    def eight_runs(*launcher: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            return sweep_seconds(out, 20, *launcher)

    counts = [count for count in (1, 2, 4, 8) if count <= 2 * usable_cores()]
    by_hand = [partial(eight_runs, f"launcher.runs_at_once={count}") for count in counts]
    automatic, *times = in_turn(args.repeats, eight_runs, *by_hand)
    print(", ".join(f"{count} at once {taken:.0f} s" for count, taken in zip(counts, times, strict=True)))
    print(f"automatic {automatic:.0f} s: {min(times) / automatic:.0%} of the best throughput")


def decode(args) -> None:
    keep_freed_memory()
    folder, translator = RunFolder.finished(args.run), headcount.load(args.run, device="cpu")
    translator.search.update(beam=4, length_penalty="length", alpha=1.0)
    test_set = read_json(folder.result)["test"]["set"]
    scores = next(path for path in folder.path.glob("evaluations/*/scores.json") if read_json(path)["set"] == test_set)
    sources = (scores.parent / "sources.txt").read_text("utf-8").splitlines()
    model, tokenizer, times = translator.model, translator.tokenizer, []
    for _ in range(5):
        start = time.perf_counter()
        ours = translator.translate(sources)
        times.append(time.perf_counter() - start)
    pieces = tokenizer.pieces(list(range(tokenizer.vocab_size)))
    with tempfile.TemporaryDirectory() as scratch:
        weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        np.savez(f"{scratch}/weights.npz", positions=model.encoder.positions.table.numpy(), **weights)
        job = {
            "weights": f"{scratch}/weights.npz",
            "layers": [len(model.encoder.layers), len(model.decoder.layers)],
            "heads": model.encoder.layers[0].mixer.site.heads,
            "pre_norm": isinstance(model.encoder.layers[0].around[0], PreNorm),
            "pieces": pieces,
            "sources": [[*tokenizer.pieces(ids), "</s>"] for ids in tokenizer.encode(sources)],
            "cores": usable_cores(),
            "repeats": len(times),
        }
        done = run([peers(args) / "bin/python", HERE / "peer_ctranslate2.py"], input=json.dumps(job))
    mine, ids = statistics.median(times), {piece: index for index, piece in enumerate(pieces)}
    print(f"beam 4 over {len(sources):,} sentences: headcount {mine:.2f} s")
    for kind, result in json.loads(done.stdout).items():
        theirs = tokenizer.decode([[ids[piece] for piece in line] for line in result["pieces"]])
        same = sum(a == b for a, b in zip(ours, theirs, strict=True)) / len(ours)
        print(f"CTranslate2 {kind} {result['seconds']:.2f} s: {result['seconds'] / mine:.2f}x; {same:.1%} same lines")


def startup(args) -> None:
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "--help": [*HEADCOUNT, "--help"],
        "status": [*HEADCOUNT, "status", Path(args.run).parent],
        "translate of one sentence": [*HEADCOUNT, "translate", args.run],
    }
    times = in_turn(5, *(partial(seconds, command, input="A dog runs.\n") for command in commands.values()))
    print(", ".join(f"{name} {taken:.2f} s" for name, taken in zip(commands, times, strict=True)))


WORKS = {work.__name__: work for work in (tiny, fp32, base, torch, torch_study, variants, study, decode, startup)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"any of {', '.join(WORKS)}; by default all")
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".peers", help="their environment; made if absent")
    parser.add_argument("--peer-python", default="python3.11", help="eole's libraries have wheels up to Python 3.12")
    parser.add_argument("--run", help="a finished run for decode and startup; by default one is trained on Multi30k")
    parser.add_argument("--model", default="base", help="the size that is compared with nn.Transformer")
    args = parser.parse_args()
    if unknown := set(args.works) - set(WORKS):
        parser.error(f"there is no work called {min(unknown)}")
    for name in args.works or WORKS:
        if name in ("decode", "startup") and args.run is None:
            args.run = (
                subprocess.check_output([*HEADCOUNT, "train", "data=multi30k"], text=True).split("Run: ")[1].strip()
            )
        WORKS[name](args)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
