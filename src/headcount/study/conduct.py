"""Carry out a plan: refuse runs from other code, choose settings, launch, and keep the manifest."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from headcount.config.overrides import key_of
from headcount.errors import UserError
from headcount.job import Job
from headcount.storage import read_json, write_json
from headcount.study import local
from headcount.study.plan import Candidate, Plan
from headcount.study.progress import Progress


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


def one_job_per_run(jobs: list[Job]) -> list[Job]:
    """Arms that differ only in decoding or test sets share their training."""
    merged: dict[str, Job] = {}
    for job in jobs:
        first = merged.setdefault(job.path, replace(job, evaluations=[]))
        first.evaluations += [request for request in job.evaluations if request not in first.evaluations]
    return list(merged.values())


@dataclass
class Conductor:
    plan: Plan
    command: str | None  # for the manifest; a single run has none
    stale: str | None = None  # what to do with runs from other code: "retrain" or "reuse"
    launched: list[Job] = field(default_factory=list)
    signal: int = 0
    failed: bool = False

    def run(self) -> None:
        study, candidates = self.plan.study, self.plan.candidates
        self.check_code()
        chosen = {arm: options[0] for arm, options in candidates.items()}
        if len(study.choose) > 1:
            self.write_manifest({})
            self.launch([option.jobs[study.seeds[0]] for options in candidates.values() for option in options])
            if self.signal:
                return
            chosen = {arm: best for arm, options in candidates.items() if (best := self.choose(options))}
        self.write_manifest(chosen)
        # Seed by seed, so that a partial report already covers every arm.
        jobs = [candidate.jobs[seed] for seed in study.seeds for candidate in chosen.values()]
        self.launch(jobs)
        self.failed |= len(chosen) < len(candidates) or any(job.run.state()["status"] == "diverged" for job in jobs)

    def check_code(self) -> None:
        stale = [job for job in one_job_per_run(self.plan.jobs) if job.is_stale()]
        if stale and self.stale is None:
            names = ", ".join(f"{job.run.path.name} ({job.title})" for job in stale)
            raise UserError(
                f"other code trained {names}; pass --retrain to train again, or --reuse to keep the results"
            )
        for job in self.plan.jobs:
            job.retrain = self.stale == "retrain"

    def choose(self, options: list[Candidate]) -> Candidate | None:
        """The best validation BLEU on the first seed. A candidate that diverged loses; one that failed leaves it open."""
        scores = []
        for option in options:
            job = option.jobs[self.plan.study.seeds[0]]
            if not job.is_settled():
                return None
            diverged = job.run.state()["status"] == "diverged"
            scores.append(-1.0 if diverged else read_json(job.run.scores(job.evaluations[0].key))["bleu"])
        return options[scores.index(max(scores))]

    def launch(self, jobs: list[Job]) -> None:
        jobs = one_job_per_run(jobs)
        if under_torchrun() and len(jobs) > 1:
            raise UserError("torchrun starts the ranks of one run; launch a sweep with launcher=slurm")
        pending = [job for job in jobs if not job.is_settled()]
        with Progress(len(pending), quiet=not is_first_rank()) as progress:
            progress.say(f"{len(pending)} of {len(jobs)} runs to do")
            for job in jobs:
                if job not in pending and (state := job.run.state())["status"] == "diverged":
                    progress.say(f"{job.title}: diverged earlier: {state['cause']}")
            if pending and pending[0].config["launcher"]["name"] == "slurm":
                from headcount.study import slurm

                self.signal = slurm.launch(pending, progress)
            elif pending:
                self.signal = local.launch(pending, progress, external=under_torchrun())
        self.launched += pending
        self.failed |= any(outcome.status not in ("done", "diverged") for outcome in progress.outcomes.values())

    def write_manifest(self, chosen: dict[str, Candidate]) -> None:
        if self.command is None or not is_first_rank():
            return
        study = self.plan.study
        manifest = {
            key: getattr(study, key)
            for key in ("name", "question", "baseline", "seeds", "axes", "published", "shipped")
        }
        arms = [self.describe_arm(arm, chosen.get(arm)) for arm in study.arms]
        write_json(self.plan.folder / "manifest.json", {**manifest, "command": self.command, "arms": arms})

    def describe_arm(self, arm: str, candidate: Candidate | None) -> dict[str, Any]:
        choice_keys = [key_of(override) for override in self.plan.study.choose[0]]
        settings = (candidate or self.plan.candidates[arm][0]).settings
        runs = [
            {
                "seed": seed,
                "run": f"../../{job.run.path.name}",
                "reused": self.stale == "reuse" and job.is_stale(),
                "evaluations": {request.set: request.key for request in job.evaluations},
            }
            for seed, job in (candidate.jobs if candidate else {}).items()
        ]
        return {
            "name": arm,
            "overrides": self.plan.study.arms[arm],
            "settings": {key: value for key, value in settings.items() if key not in choice_keys},
            "chosen": {key: settings[key] for key in choice_keys} if candidate else {},
            "runs": runs,
        }
