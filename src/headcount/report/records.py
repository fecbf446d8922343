"""What a report needs from a study's folder and its runs (docs/run-format.md)."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from headcount.errors import UserError
from headcount.runs import RunFolder
from headcount.storage import read_json

VALIDATION = "val"
DIAGNOSTICS = "diagnostics/"
CURVE_POINTS = 60


@dataclass
class Evaluation:
    scores: dict[str, Any]
    statistics: dict[str, np.ndarray]
    folder: Path | None = None  # Shipped results have none: they hold no text.

    def lines(self, name: str) -> list[str]:
        assert self.folder
        # Only LF ends a line: a sentence may hold any other separator.
        return (self.folder / f"{name}.txt").read_bytes().decode().split("\n")[:-1]


@dataclass
class Run:
    seed: int
    id: str
    reused: bool
    status: str
    cause: str = ""
    setup: dict[str, Any] = field(default_factory=dict)  # config.json
    result: dict[str, Any] = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)  # The last value of each.
    curves: dict[str, np.ndarray] = field(default_factory=dict)  # Two rows each: steps and values.
    evaluations: dict[str, Evaluation] = field(default_factory=dict)  # All of them if done, and otherwise none.

    @property
    def costs(self) -> dict[str, float]:
        costs = {key: self.result[key] for key in ("parameters", "flops_per_token", "train_tokens", "train_seconds")}
        return {**costs, "tokens_per_second": costs["train_tokens"] / (costs["train_seconds"] or math.nan)}


@dataclass(eq=False)
class Arm:
    name: str
    overrides: list[str]
    settings: dict[str, Any]
    chosen: dict[str, Any]
    sets: list[str]  # What it is to be scored on.
    runs: list[Run]

    @property
    def done(self) -> list[Run]:
        return [run for run in self.runs if run.status == "done"]

    @property
    def costs(self) -> dict[str, float]:
        """Means over the finished runs; empty if there are none."""
        costs = [run.costs for run in self.done]
        return {key: float(np.mean([each[key] for each in costs])) for key in costs[0]} if costs else {}


@dataclass
class Study:
    name: str
    question: str
    command: str
    baseline_name: str
    axes: list[str]
    published: dict[str, Any]
    shipped: str | None
    arms: list[Arm]

    @property
    def baseline(self) -> Arm:
        return next(arm for arm in self.arms if arm.name == self.baseline_name)

    @property
    def title(self) -> str:
        return self.question or self.name


def read_manifest(folder: Path) -> Study:
    manifest = read_json(folder / "manifest.json")
    arms = [
        Arm(
            name=arm["name"],
            overrides=arm["overrides"],
            settings=arm["settings"],
            chosen=arm.get("chosen") or {},
            sets=list(dict.fromkeys(name for entry in arm["runs"] for name in entry["evaluations"])),
            runs=[_read_run(RunFolder(folder / entry["run"]), entry) for entry in arm["runs"]],
        )
        for arm in manifest["arms"]
    ]
    return Study(
        name=manifest["name"],
        question=manifest["question"] or "",
        command=manifest["command"],
        baseline_name=manifest["baseline"] or arms[0].name,
        axes=manifest["axes"],
        published=manifest.get("published") or {},
        shipped=manifest.get("shipped"),
        arms=arms,
    )


def _read_run(folder: RunFolder, entry: dict[str, Any]) -> Run:
    state = folder.state()
    run = Run(entry["seed"], folder.path.name, entry["reused"], state["status"], state.get("cause") or "")
    if folder.config.exists():
        run.setup = read_json(folder.config)
    _read_history(folder, run)
    keys = entry["evaluations"]
    # The files decide, since another study may be decoding with this run, or have failed to.
    if folder.result.exists() and all(folder.scores(key).exists() for key in keys.values()):
        run.status, run.cause = "done", ""
        # The scores in result.json are those of whichever study came last.
        run.result = {key: value for key, value in read_json(folder.result).items() if key not in ("val", "test")}
        run.evaluations = {name: _read_evaluation(folder, key) for name, key in keys.items()}
    elif run.status == "done":
        run.status = "unscored"
    return run


def _read_evaluation(folder: RunFolder, key: str) -> Evaluation:
    path = folder.evaluation(key) / "statistics.npz"
    try:
        with path.open("rb") as file:
            statistics = dict(np.load(file))
    except (BadZipFile, EOFError, ValueError):
        raise UserError(f"{path} is damaged; delete its folder and repeat the study's command") from None
    # The precision of shipped results, so that a study and its export give the same numbers.
    statistics["nll"] = statistics["nll"].astype(np.float32)
    return Evaluation(read_json(folder.scores(key)), statistics, path.parent)


def _read_history(folder: RunFolder, run: Run) -> None:
    series = defaultdict(list)
    for row in folder.read_history():
        for key, value in row.items():
            if "/" in key and value is not None and math.isfinite(value):
                series[key].append((row["step"], value))
    for key, points in series.items():
        if key.startswith(DIAGNOSTICS):
            run.diagnostics[key] = points[-1][1]
        if key.startswith(DIAGNOSTICS) or key in ("train/loss", "val/perplexity"):
            run.curves[key] = _thin(np.array(points).T)


def _thin(curve: np.ndarray) -> np.ndarray:
    """Means over equal stretches, which also smooths a loss that was logged at every update."""
    length = curve.shape[1]
    starts = np.linspace(0, length, min(length, CURVE_POINTS), endpoint=False).astype(int)
    return (np.add.reduceat(curve, starts, axis=1) / np.diff(starts, append=length)).astype(np.float32)
