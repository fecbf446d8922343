"""What `train` and `study` have in common."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headcount.study.conduct import Conductor
    from headcount.study.spec import Study


def add_override_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides, such as model.heads=8")
    parser.add_argument(
        "--config-dir", type=Path, action="append", default=[], metavar="FOLDER", help="a folder of your own variants"
    )


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    add_override_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="check everything and show the plan, but train nothing")
    stale = parser.add_mutually_exclusive_group()
    for name, action in (("retrain", "train again"), ("reuse", "keep")):
        meaning = f"{action} the runs that other code trained"
        stale.add_argument(f"--{name}", dest="stale", action="store_const", const=name, help=meaning)


def launch(study: "Study", args: argparse.Namespace, report: bool) -> int:
    from dataclasses import replace

    from headcount.study import slurm
    from headcount.study.conduct import Conductor, on_slurm
    from headcount.study.placement import is_first_rank
    from headcount.study.plan import make_plan
    from headcount.study.preview import preview

    plan = make_plan(replace(study, folders=[*args.config_dir, *study.folders]))
    for job in plan.jobs:
        job.if_stale = args.stale
        if on_slurm(job):
            slurm.executor_for(job)  # so that a mistake shows before the first job is submitted
    if args.dry_run:
        preview(plan)
        return 0
    conductor = Conductor(plan, shlex.join(["headcount", *sys.argv[1:]]) if report else None)
    conductor.run()
    if conductor.signal:
        if is_first_rank():
            print("Stopped. The same command carries on from here.", file=sys.stderr)
        return 128 + conductor.signal
    if is_first_rank():
        show_sync_command(conductor)
        (show_report if report else show_run)(conductor)
    return int(conductor.failed)


def show_sync_command(conductor: "Conductor") -> None:
    if any(any(job.run.path.glob("wandb/offline-run-*")) for job in conductor.launched):
        out = shlex.quote(conductor.launched[0].config["out"])
        holders = [f"{out}/*", *([f"{out}/studies/*"] if conductor.command else [])]
        patterns = " ".join(f"{holder}/wandb/offline-run-*" for holder in holders)
        print(f"W&B logged offline. To upload: wandb sync {patterns}", file=sys.stderr)


def show_run(conductor: "Conductor") -> None:
    from headcount.cli.evaluate import score_line
    from headcount.storage import read_json

    job = conductor.plan.jobs[0]
    if not conductor.failed:
        if job.run.profile.exists():
            print(job.run.profile.read_text(encoding="utf-8"))
        result, loss = read_json(job.run.result), job.run.read_history()[-1]["train/loss"]
        speed = result["train_tokens"] / result["train_seconds"]
        size = f"{result['parameters']:,} parameters, {result['steps']:,} updates"
        print(f"{size} at {speed:,.0f} tokens/s, loss {loss:.3f}")
        for request in job.evaluations:
            print(f"{request.set}: {score_line(read_json(job.run.scores(request.key)))}")
        print(f"Run: {Path(job.config['out']) / job.run.path.name}")


def show_report(conductor: "Conductor") -> None:
    from headcount.report.build import write_report
    from headcount.report.terminal import show

    plan = conductor.plan
    report = write_report(plan.folder)
    show(report)
    if conductor.launched:
        from headcount.report.mirror import log_report
        from headcount.tracking import Tracker

        tracker: Any = Tracker()
        labels = {"name": f"{plan.study.name} report", "group": plan.study.name, "job_type": "report"}
        tracker.start(plan.jobs[0].config["wandb"], plan.folder, **labels)
        if tracker.enabled:
            log_report(report, tracker)
        tracker.finish()
