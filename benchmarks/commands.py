"""Running headcount as a user does, and reading its speed from what the run stored."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from headcount.runs import RunFolder

HEADCOUNT = [sys.executable, "-m", "headcount"]
WARM_UP_STEPS = 10
# A model this briefly trained would decode up to the length cap, which is not what is being timed.
NO_DECODING = ["search.beam=1", "search.max_ratio=0", "search.max_extra=1", "trainer.validations=1"]
WORKLOAD = [
    *("data=multi30k", "data.vocab_size=8000", "model=tiny", "norm=pre"),
    *("model.dropout=0.3", "optimizer=adam", "batch_tokens=4096"),
]


def run(command: list, **options) -> subprocess.CompletedProcess:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done


def seconds(command: list, **options) -> float:
    start = time.perf_counter()
    run(command, **options)
    return time.perf_counter() - start


def show_cost(label: str, command: list, **options) -> None:
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), **options).pid, 0)
    if status:
        sys.exit(f"{label} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{label}: {wall:.1f} s wall, {cpu:.1f} s CPU, {peak / 1e9:.2f} GB peak resident", flush=True)


def speed_of(folder: Path) -> float:
    """Real target tokens a second over whole updates, after warm-up."""
    history = RunFolder(folder).read_history()
    first, last = history[WARM_UP_STEPS - 1], history[-1]
    return (last["tokens"] - first["tokens"]) / (last["seconds"] - first["seconds"])


def training_speed(overrides: list[str], steps: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        budget = f"trainer.max_steps={WARM_UP_STEPS + steps}"
        run([*HEADCOUNT, "train", *overrides, *NO_DECODING, budget, "wandb.mode=offline", f"out={out}"])
        (folder,) = Path(out).iterdir()
        return speed_of(folder)


def ntrex_files() -> list[Path]:
    folder = Path(os.environ.get("HEADCOUNT_DATA", ".")).resolve() / "ntrex"
    files = [folder / "newstest2019-src.eng.txt", folder / "newstest2019-ref.deu.txt"]
    if not all(file.exists() for file in files):
        sys.exit(f"Put {files[0].name} and {files[1].name} from MicrosoftTranslator/NTREX in {folder}")
    return files


def ntrex() -> list[str]:
    source, target = ntrex_files()
    return ["data=files", f"data.train=[{source},{target}]", "data.held_out=10"]
