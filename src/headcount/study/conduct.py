"""Carry out a plan: refuse runs from other code, choose settings, launch, and keep the manifest."""

from dataclasses import dataclass, field, replace
from typing import Any

from headcount.config.overrides import key_of
from headcount.errors import UserError
from headcount.job import Job, is_sweep_trial
from headcount.storage import read_json, write_json
from headcount.study import local, slurm
from headcount.study.placement import is_first_rank, threads_for, under_torchrun
from headcount.study.plan import Candidate, Plan
from headcount.study.progress import Progress

NAMED_RUNS = 10


def count_runs(count: int) -> str:
    return f"{count:,} run{'' if count == 1 else 's'}"


def on_slurm(job: Job) -> bool:
    return job.config["launcher"]["name"] == "slurm"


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
    launched: list[Job] = field(default_factory=list)
    signal: int = 0
    failed: bool = False

    def run(self) -> None:
        study, candidates = self.plan.study, self.plan.candidates
        self.check()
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

    def check(self) -> None:
        jobs = one_job_per_run(self.plan.jobs)
        if len(jobs) > 1 and under_torchrun():
            raise UserError("torchrun starts the ranks of one run; launch a sweep without it, or with launcher=slurm")
        if len(jobs) > 1 and is_sweep_trial():
            raise UserError("a trial of a W&B sweep is one run; use `headcount train` without -m")
        if stale := [job for job in jobs if job.if_stale is None and job.is_stale()]:
            names = ", ".join(f"{job.run.path.name} ({job.title})" for job in stale[:NAMED_RUNS])
            more = f" and {len(stale) - NAMED_RUNS} more, which --dry-run counts" if len(stale) > NAMED_RUNS else ""
            raise UserError(
                f"other code trained {names}{more}; pass --retrain to train again, or --reuse to keep the results"
            )

    def choose(self, options: list[Candidate]) -> Candidate | None:
        """By validation BLEU on the first seed, then perplexity. One that diverged loses; a failure leaves it open."""
        merits = []
        for option in options:
            job = option.jobs[self.plan.study.seeds[0]]
            outcome = job.stored_outcome()
            if outcome is None or outcome.status == "failed":
                return None
            scores = read_json(job.run.scores(job.evaluations[0].key)) if outcome.status == "done" else None
            merits.append((scores["bleu"], -scores["perplexity"]) if scores else (-1.0, 0.0))
        return options[merits.index(max(merits))]

    def launch(self, jobs: list[Job]) -> None:
        jobs, pending, notes = one_job_per_run(jobs), [], []
        for job in jobs:
            state = job.run.state()
            if not job.is_settled():
                pending.append(job)
                if state["status"] == "running":
                    notes.append(f"{job.title}: another process is working on it")
            elif state["status"] == "diverged":
                notes.append(f"{job.title}: diverged earlier: {state['cause']}")
        with Progress(len(pending), quiet=not is_first_rank()) as progress:
            for line in (f"{len(pending):,} of {count_runs(len(jobs))} to do", *notes):
                progress.say(line)
            if pending and on_slurm(pending[0]):
                self.signal = slurm.launch(pending, progress)
            elif pending:
                if under_torchrun():
                    pending[0].threads = threads_for(pending[0], runs_at_once=1)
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
                "reused": job.if_stale == "reuse" and job.is_stale(),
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
