"""What `train` and `study` have in common."""

import argparse
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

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

    from headcount.study.conduct import Conductor, is_first_rank
    from headcount.study.plan import make_plan
    from headcount.study.preview import preview

    plan = make_plan(replace(study, folders=[*args.config_dir, *study.folders]))
    if args.dry_run:
        preview(plan)
        return 0
    conductor = Conductor(plan, shlex.join(["headcount", *sys.argv[1:]]) if report else None, args.stale)
    conductor.run()
    if conductor.signal:
        print("Stopped. The same command carries on from here.", file=sys.stderr)
        return 128 + conductor.signal
    if is_first_rank():
        show_sync_command(conductor)
        (show_report if report else show_run)(conductor)
    return int(conductor.failed)


def show_sync_command(conductor: "Conductor") -> None:
    if any(any(job.run.path.glob("wandb/offline-run-*")) for job in conductor.launched):
        out = shlex.quote(conductor.launched[0].config["out"])
        print(f"W&B logged offline. To upload: wandb sync {out}/*/wandb/offline-run-*", file=sys.stderr)


def show_run(conductor: "Conductor") -> None:
    from headcount.cli.evaluate import score_line
    from headcount.storage import read_json

    job = conductor.plan.jobs[0]
    if job.run.state()["status"] == "done":
        if job.run.profile.exists():
            print(job.run.profile.read_text(encoding="utf-8"))
        result, loss = read_json(job.run.result), job.run.read_history()[-1]["train/loss"]
        speed = result["train_tokens"] / result["train_seconds"]
        print(
            f"{result['parameters']:,} parameters, {result['steps']:,} updates at {speed:,.0f} tokens/s, loss {loss:.3f}"
        )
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
        from headcount.tracking import start_run

        labels = {"name": f"{plan.study.name} report", "group": plan.study.name, "job_type": "report"}
        with suppress(Exception), start_run(plan.jobs[0].config["wandb"], plan.folder, **labels) as run:
            log_report(report, run)
