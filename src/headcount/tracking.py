"""W&B, which mirrors the local record. It never prompts, and its failures and delays are not the run's."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

STEP = "trainer/global_step"  # as Lightning's logger names it
LOGGED_ROWS = 1000
# W&B's own variables, so that a user can change them.
DEFAULTS = {"WANDB_INIT_TIMEOUT": "10", "WANDB_FINISH_TIMEOUT": "20", "WANDB_ERROR_REPORTING": "false"}
# For what W&B does on this machine, such as starting its service and closing its files.
LOCAL_SECONDS = 20


def log_rows(logger: Any, rows: list[dict[str, Any]], steps: int) -> None:
    """A long run's curves are thinned, but no row that was validated is left out."""
    for row in rows:
        if row["step"] % -(-steps // LOGGED_ROWS) == 0 or "val/perplexity" in row:
            speed = {"tokens_per_second": row["tokens"] / row["seconds"]}
            logger.log_metrics({key: value for key, value in row.items() if key != "step"} | speed, row["step"])


class Tracker:
    """Stands in for a `wandb.Run`, which other threads start, feed and finish.

    What is logged before W&B has answered waits in a queue, so it is not lost if the run has to go offline.
    """

    def __init__(self) -> None:
        self.id: str | None = None
        self.enabled = False
        self._run: Any = None
        self._queue: SimpleQueue[tuple[Any, dict[str, Any]] | None] = SimpleQueue()  # None ends it
        self._ready, self._started, self._drained = threading.Event(), threading.Event(), threading.Event()
        self._init_seconds = self._finish_seconds = 0.0

    def start(self, settings: dict[str, Any], folder: Path, **labels: Any) -> None:
        """Online if the user is logged in and W&B answers, otherwise offline under `folder`.

        Under a Sweeps agent, W&B puts the agent's project, entity and id in place of these.
        """
        if "disabled" in (settings["mode"], os.environ.get("WANDB_MODE")):
            return
        from headcount.config.schema import WandbConfig

        for name, value in DEFAULTS.items():
            os.environ.setdefault(name, value)
        labels |= {"project": settings["project"], "entity": settings["entity"], "dir": folder}
        if settings["project"] == WandbConfig.project and os.environ.get("WANDB_PROJECT"):
            del labels["project"]
        self.id, self.enabled = labels.get("id"), True
        threading.Thread(target=self._serve, args=(settings["mode"], labels), daemon=True).start()
        # Local work is waited for, so that it is not counted as training time. The network is not.
        self._ready.wait(LOCAL_SECONDS)

    def log(self, data: dict[str, Any], **options: Any) -> None:
        self._queue.put((dict(data), options))

    def log_metrics(self, metrics: dict[str, Any], step: int) -> None:
        self.log({**metrics, STEP: step})

    def finish(self, exit_code: int = 0) -> None:
        """Each wait has a limit of its own, because not every call of W&B's has one."""
        if self.enabled:
            self._queue.put(None)
            self._started.wait(self._init_seconds + self._finish_seconds + LOCAL_SECONDS)
            self._drained.wait(self._finish_seconds)
        if self._run is not None:
            closer = threading.Thread(target=self._close, args=(exit_code,), daemon=True)
            closer.start()
            closer.join(self._finish_seconds + LOCAL_SECONDS)

    def __getattr__(self, name: str) -> Any:
        """The rest of `wandb.Run`, for the user's callbacks. Only this waits for W&B."""
        self._started.wait()
        return getattr(self._run, name)

    def _serve(self, mode: str, labels: dict[str, Any]) -> None:
        with survived("W&B could not start, so it has no copy of this run"):
            self._run = self._open(mode, labels)
            self._run.define_metric("*", step_metric=STEP)
        self._ready.set()
        self._started.set()
        warned = self._run is None
        while entry := self._queue.get():
            try:
                self._run.log(entry[0], **entry[1])
            except Exception as error:
                if not warned:
                    warn("W&B's copy of this run is incomplete", error)
                warned = True
        self._drained.set()

    def _open(self, mode: str, labels: dict[str, Any]) -> Any:
        import wandb

        quiet = wandb.Settings(
            silent=True,
            console="off",
            symlink=False,
            disable_git=True,
            finish_timeout_raises=True,
            x_disable_meta=True,
            x_disable_viewer=True,
            x_save_requirements=False,
        )
        settings = wandb.setup(quiet).settings
        self._init_seconds, self._finish_seconds = settings.init_timeout, settings.finish_timeout
        try:
            if mode == "auto" and settings.mode == "online" and wandb.login(prompt=False, verify=False):
                self._ready.set()
                return wandb.init(mode="online", resume="allow", **labels)
        except Exception as error:
            warn("W&B did not accept this run, so it is logged offline", error)
            wandb.teardown()  # its service would say that the id is in use
            wandb.setup(quiet)
        return wandb.init(mode="disabled" if settings.mode == "disabled" else "offline", **labels)

    def _close(self, exit_code: int) -> None:
        import wandb

        with survived("W&B could not finish its copy of this run"):
            try:
                self._run.finish(exit_code)
            except TimeoutError as error:
                warn("W&B stopped answering, so this run is kept for `wandb sync`", error)
                folder = Path(self._run.settings.sync_dir)
                folder.rename(folder.with_name(f"offline-{folder.name}"))
            wandb.teardown()


@contextmanager
def survived(consequence: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # `teardown` exits if the service ended badly
        warn(consequence, error)


def warn(consequence: str, error: BaseException) -> None:
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    with suppress(OSError):
        print(f"{consequence}: {reason}", file=sys.stderr)
