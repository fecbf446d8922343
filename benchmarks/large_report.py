"""Time `headcount report` on a made-up study: python benchmarks/large_report.py [--arms 20] [--seeds 10]

The report's tests build their studies with the same functions.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from headcount.report import measures
from headcount.runs import RunFolder
from headcount.storage import digest, write_bytes, write_json

SIGNATURE = "nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:2.6.0"


@dataclass
class Arm:
    name: str
    quality: float = 0.0  # 0.1 is worth about 2 BLEU.
    settings: dict = field(default_factory=dict)
    chosen: dict = field(default_factory=dict)
    statuses: dict = field(default_factory=dict)  # By seed, for runs that did not finish.
    scores: dict = field(default_factory=dict)  # These three replace entries of the stored records.
    result: dict = field(default_factory=dict)
    setup: dict = field(default_factory=dict)
    trained_as: str = ""  # The arm whose runs this one decodes in another way.
    reused: bool = False
    text: str = "Ein Hund rennt"


def generator(*key):
    return np.random.default_rng(int(digest(key), 16))


def sentence_statistics(words, skill, random):
    """Counts for sentences of these lengths, translated with this skill (log odds of a right word)."""
    right = 1 / (1 + np.exp(-skill))

    def counts(length, orders, rate):
        totals = np.maximum(length[:, None] - np.arange(orders), 0)
        return totals, random.binomial(totals, right[:, None] ** (rate * np.arange(1, orders + 1)))

    totals, matches = counts(words, 4, 1)
    letters, letter_matches = counts(5 * words, 6, 0.35)
    return {
        "bleu": np.column_stack([words, words, matches, totals]),
        "chrf": np.stack([letters, letters, letter_matches], axis=-1).reshape(len(words), 18),
        "nll": -4 * (words + 1) * np.log(right),
        "tokens": words + 1,
        "source_words": words,
    }


def write_evaluation(folder, arm, seed, name, sentences, quality):
    corpus, random = generator(name), generator(arm.name, seed, name)
    words = corpus.integers(4, 30, sentences)
    skill = 0.7 + quality + corpus.normal(0, 0.6, sentences) + random.normal(0, 0.1, sentences)
    statistics = sentence_statistics(words, skill, random)
    for part in ("sources", "references", "hypotheses"):
        write_bytes(folder / f"{part}.txt", "".join(f"{arm.text} {part} {i}\n" for i in range(sentences)).encode())
    np.savez_compressed(folder / "statistics.npz", **statistics)
    scores = {
        "bleu": float(measures.bleu(statistics["bleu"].sum(0))),
        "chrf": float(measures.chrf(statistics["chrf"].sum(0))),
        "perplexity": float(np.exp(statistics["nll"].sum(dtype=float) / statistics["tokens"].sum())),
        "signature": SIGNATURE,
        "sentences": sentences,
        "capped": 0,
        "set": name,
        "set_hash": digest([name, sentences]),
        "tokenizer_hash": "5be1d3c0a7f2",
        "search": {"beam": 4},
    }
    write_json(folder / "scores.json", scores | arm.scores)


def write_training(run, arm, seed, quality, steps, diagnostics):
    random, rows = generator(arm.name, seed), []
    for step, noise in enumerate(random.normal(0, 0.05, steps), 1):
        loss = 1.7 - 2 * quality + 5 * np.exp(-6 * step / steps)
        row = {"step": step, "tokens": 2000 * step, "seconds": 0.1 * step, "lr": 1e-3, "train/loss": loss + noise}
        if step % (steps // 10) == 0:
            row["val/perplexity"] = np.exp(loss)
            row |= {f"diagnostics/{key}": (1 + quality) * (i + step / steps) for i, key in enumerate(diagnostics)}
        rows.append(json.dumps(row) + "\n")
    write_bytes(run.history, "".join(rows).encode())
    config = {"model": {"d_model": 128}, "seed": seed, "trainer": {"max_steps": steps}}
    setup = {
        "config": config,
        "data": {"pairs": {"train": 29000}, "fingerprint": "0c5e77a1d9b3"},
        "code": "a41f9be207cd",
    }
    write_json(run.config, setup | arm.setup)
    if status := arm.statuses.get(seed):
        run.set_status(status, cause="the loss is NaN" if status == "diverged" else "", step=steps, steps=2 * steps)
        return
    result = {
        "status": "done",
        "parameters": 2_600_000,
        "flops_per_token": 1.6e7,
        "steps": steps,
        "train_tokens": 2000 * steps,
        "train_seconds": steps * random.uniform(0.1, 0.11),
        "hardware": {"device": "Made-up CPU", "devices": 1, "threads": 1, "precision": "bf16-mixed"},
        "versions": {"python": "3.11.7", "headcount": "0.1.0"},
        # A report must not use these: they belong to whichever evaluation came last.
        "val": {"bleu": -1},
        "test": {"bleu": -1},
    }
    write_json(run.result, result | arm.result)


def write_study(
    out, arms, seeds=(1, 2, 3), sets=("val", "test2016"), sentences=200, steps=50, diagnostics=(), **manifest
):
    """Writes run folders and a manifest under `out`, and returns the study's folder."""
    listed = []
    for arm in arms:
        runs = []
        for seed in seeds:
            model = arm.trained_as or arm.name
            run = RunFolder(out / digest([model, seed]))
            keys = {name: digest([arm.name, name]) for name in sets}
            runs.append({"seed": seed, "run": f"../../{run.path.name}", "reused": arm.reused, "evaluations": keys})
            quality = arm.quality + generator(model, seed, "luck").normal(0, 0.015)
            if not arm.trained_as and arm.statuses.get(seed) != "missing":
                write_training(run, arm, seed, quality, steps, diagnostics)
            for name in sets if seed not in arm.statuses else ():
                write_evaluation(run.evaluation(keys[name]), arm, seed, name, sentences, quality)
        overrides = [f"{key}={value}" for key, value in arm.settings.items()]
        listed.append(
            {"name": arm.name, "overrides": overrides, "settings": arm.settings, "chosen": arm.chosen, "runs": runs}
        )
    folder = out / "studies" / "made-up"
    defaults = {"name": folder.name, "question": "Which arm is best?", "command": "headcount study made-up.yaml"}
    defaults |= {"baseline": arms[0].name, "seeds": list(seeds), "axes": [], "shipped": None, "arms": listed}
    write_json(folder / "manifest.json", defaults | manifest)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"arms": 20, "seeds": 10, "sentences": 3000, "steps": 3000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        arms = [Arm(f"{n} layers", 0.05 * np.log(n), {"model.layers": n}) for n in range(1, args.arms + 1)]
        seeds = range(1, args.seeds + 1)
        folder = write_study(Path(out), arms, seeds, sentences=args.sentences, steps=args.steps, axes=["model.layers"])
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "headcount", "report", folder], check=True, stdout=subprocess.DEVNULL)
        seconds, memory = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{args.arms * args.seeds} runs, two sets of {args.sentences} sentences: {seconds:.1f} s, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
