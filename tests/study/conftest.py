import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from headcount.runs import RunFolder


class Lab:
    """A folder to run the real command in, with the callback of faults.py in every run."""

    def __init__(self, folder, quick):
        self.folder, self.started = folder, []
        self.settings = [*quick, "+callbacks.faults._target_=faults.Faults", "--config-dir", Path(__file__).parent]
        self.env = {"LAB": str(folder), "WANDB_MODE": "disabled"}

    def start(self, *arguments, faults="", through=()):
        """The arguments come after the quick settings, so they win."""
        name, *rest = arguments
        if name in ("train", "study"):
            rest.insert(name == "study", self.settings)
        words = [str(word) for item in rest for word in (item if isinstance(item, list) else [item])]
        output = self.folder / f"output-{len(self.started)}.txt"
        with output.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, *through, "-m", "headcount", name, *words],
                cwd=self.folder,
                env={**os.environ, **self.env, "FAULTS": faults},
                stdout=file,
                stderr=file,
            )
        process.output = lambda: output.read_text(encoding="utf-8")
        self.started.append(process)
        return process

    def finish(self, process, code=0):
        assert process.wait(600) == code, process.output() + "".join(map(Path.read_text, self.folder.rglob("log.txt")))
        assert "Traceback" not in process.output()
        return process.output()

    def run(self, *arguments, code=0, **options):
        return self.finish(self.start(*arguments, **options), code)

    def runs(self):
        return [RunFolder(file.parent) for file in sorted(self.folder.glob("runs/*/config.json"))]

    def of_seed(self, seed):
        (run,) = [run for run in self.runs() if json.loads(run.config.read_bytes())["config"]["seed"] == seed]
        return run

    def starts(self, run):
        """The step at which each attempt began to train."""
        return [int(step) for step in re.findall(r"Training from step (\d+)", run.log.read_text())]

    def wait_until(self, condition):
        deadline = time.monotonic() + 500
        while not (found := condition()):
            assert time.monotonic() < deadline, [process.output() for process in self.started]
            time.sleep(0.05)
        return found

    def wait_for(self, name):
        """A file that a fault makes. There is no use in waiting once the latest command has ended."""
        self.wait_until(lambda: (self.folder / name).exists() or self.started[-1].poll() is not None)
        assert (self.folder / name).exists(), self.started[-1].output()

    def processes(self):
        """Everything that this lab's commands started, found by the variable that they inherit."""
        found = []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"LAB={self.folder}".encode() in file.read_bytes().split(b"\0"):
                    found.append(int(file.parent.name))
        return found

    def close(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, 9)
        for process in self.started:
            process.wait()


def open_lab(folder, quick):
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    lab = Lab(folder, quick)
    yield lab
    lab.close()


@pytest.fixture
def lab(tmp_path, quick):
    yield from open_lab(tmp_path, quick)


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory, quick):
    yield from open_lab(tmp_path_factory.mktemp("lab"), quick)
