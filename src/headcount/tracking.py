"""W&B, which mirrors the local record. It never prompts, and its failures are not the run's."""

import os
import sys
from pathlib import Path
from typing import Any

import wandb

PATIENCE_SECONDS = 10


def is_logged_in() -> bool:
    quiet = wandb.Settings(silent=True, x_disable_viewer=True)
    if wandb.setup(quiet).settings.mode != "online":
        return False
    return wandb.login(prompt=False, verify=False)


def start_run(settings: dict[str, Any], folder: Path, **labels: Any) -> wandb.Run:
    """Online if the user is logged in and W&B answers, otherwise offline under `folder`."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

    def start(mode: Any) -> wandb.Run:
        options = wandb.Settings(
            silent=True,
            console="off",
            symlink=False,
            init_timeout=PATIENCE_SECONDS,
            finish_timeout=3 * PATIENCE_SECONDS,
            disable_git=True,
            x_disable_meta=True,
        )
        resume: Any = "allow" if mode == "online" else None
        return wandb.init(
            settings["entity"], settings["project"], folder, mode=mode, resume=resume, settings=options, **labels
        )

    if settings["mode"] == "disabled" or os.environ.get("WANDB_MODE") == "disabled":
        return start("disabled")
    try:
        if settings["mode"] == "auto" and is_logged_in():
            return start("online")
    except wandb.Error as error:
        print(f"W&B is not answering, so this run logs offline: {error}", file=sys.stderr)
    return start("offline")
