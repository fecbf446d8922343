"""A user's callback that goes wrong at an exact point. The environment says how, so the run's identity is unchanged.

FAULTS is a list of `ACTION HOOK STEP [seed=N] [rank=N]`, separated by semicolons.
"""

import os
import signal
import time
from pathlib import Path

import lightning as L

from headcount.training import stopping


def wait_until(condition):
    deadline = time.monotonic() + 500
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill(trainer):
    os.kill(os.getpid(), signal.SIGKILL)


def terminate(trainer):
    os.kill(os.getpid(), signal.SIGTERM)


def fail(trainer):
    raise ValueError("the [bold]callback[/bold] broke\nin two lines")


def nan(trainer):
    next(trainer.lightning_module.parameters()).data.fill_(float("nan"))


def ctrl_c(trainer):
    os.kill(os.getppid(), signal.SIGINT)
    wait_until(lambda: stopping.requests)


def kill_launcher(trainer):
    os.kill(os.getppid(), signal.SIGKILL)
    wait_until(lambda: stopping.requests)


def hold(trainer):
    """Once only, until the test lets go or a signal comes."""
    mark = Path(f"held-{trainer.lightning_module.config['seed']}-{trainer.global_step}")
    if not mark.exists():
        mark.touch()
        wait_until(lambda: stopping.requests or Path("released").exists())


def hang(trainer):
    Path("hanging").touch()
    time.sleep(500)


def kill_in_checkpoint(trainer):
    def die_half_way(descriptor):
        if "checkpoint" in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            kill(trainer)

    os.fsync = die_half_way


def fill_disk(trainer):
    Path(trainer.default_root_dir, f".checkpoint.pt.{os.getpid()}.partial").symlink_to("/dev/full")


class Faults(L.Callback):
    def act(self, trainer, here):
        facts = {f"seed={trainer.lightning_module.config['seed']}", f"rank={trainer.global_rank}"}
        for fault in filter(None, os.environ.get("FAULTS", "").split(";")):
            action, hook, step, *conditions = fault.split()
            if (hook, int(step)) == (here, trainer.global_step) and facts.issuperset(conditions):
                globals()[action](trainer)

    def on_fit_start(self, trainer, *_):
        self.act(trainer, "start")

    def on_train_batch_end(self, trainer, *_):
        self.act(trainer, "update")

    def on_validation_batch_start(self, trainer, *_):
        self.act(trainer, "validation")

    def on_train_end(self, trainer, *_):
        self.act(trainer, "end")
