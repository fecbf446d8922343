"""Add runs to a study's shipped results, so that its seeds can be trained on separate machines."""

from dataclasses import replace
from typing import Any

from headcount.errors import UserError
from headcount.report.records import Arm, Run, Study
from headcount.runs import MACHINE_SETTINGS


def merged(earlier: Study, later: Study) -> Study:
    """Both are in the shipped form. A run that had ended stays as it is."""
    if earlier.name != later.name:
        raise UserError(f"the export holds the study {earlier.name!r}, so {later.name!r} cannot be added to it")
    arms = {arm.name: arm for arm in earlier.arms}
    for arm in later.arms:
        arms[arm.name] = _merged_arm(arms[arm.name], arm) if arm.name in arms else arm
    commands = dict.fromkeys([*earlier.command.split("; "), later.command])
    axes = list(dict.fromkeys([*earlier.axes, *later.axes]))
    return replace(earlier, command="; ".join(commands), axes=axes, arms=list(arms.values()))


def _merged_arm(earlier: Arm, later: Arm) -> Arm:
    kept = {run.seed: run for run in _ended(earlier)}
    if kept and _ended(later):
        theirs, ours = _conditions(_ended(earlier)[0]), _conditions(_ended(later)[0])
        if differing := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]:
            raise UserError(f"the runs of {later.name!r} differ from the exported ones in {', '.join(differing)}")
    runs = {run.seed: run for run in [*earlier.runs, *later.runs]} | kept
    return replace(earlier if kept else later, runs=[runs[seed] for seed in sorted(runs)])


def _ended(arm: Arm) -> list[Run]:
    return [run for run in arm.runs if run.status in ("done", "diverged")]


def _conditions(run: Run) -> dict[str, Any]:
    """What the seeds of an arm must share. Hardware, precision and code may differ, and the report then says so."""
    config = run.setup["config"]
    trainer = {key: value for key, value in config["trainer"].items() if key not in (*MACHINE_SETTINGS, "precision")}
    return {**config, "seed": None, "trainer": trainer, "corpus": run.setup["data"]}
