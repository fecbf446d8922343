import os
import runpy
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from headcount.report.build import write_report
from headcount.report.findings import analyse, read_study


@pytest.fixture(scope="session")
def made_up():
    """The benchmark's functions that write run folders without training."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "large_report.py")))


@pytest.fixture(scope="session")
def arm(made_up):
    return made_up.Arm


@pytest.fixture
def write_study(made_up, tmp_path):
    return partial(made_up.write_study, tmp_path / "runs")


@pytest.fixture
def find(write_study):
    """The findings of a made-up study, without the cost of drawing."""
    return lambda *args, **kwargs: analyse(read_study(write_study(*args, **kwargs)))


@pytest.fixture(scope="session")
def awkward_names():
    return [
        "=SUM(A1) a_b % & # \\ <script>alert(1)</script>",
        "[bold]$x^2$ *a* `b` | {c} ~d --e",
        "_hidden &amp; 1. √d",
        "注意力头",
    ]


@pytest.fixture(scope="session")
def awkward(made_up, awkward_names, tmp_path_factory):
    """A whole report in which the question, every arm and every sentence is awkward text."""
    arms = [
        made_up.Arm(name, 0.2 * number, {"name": name}, text=" ".join(awkward_names) + "\u2028")
        for number, name in enumerate(awkward_names)
    ]
    out = tmp_path_factory.mktemp("awkward")
    question = f"Is {awkward_names[0]} best?"
    return write_report(made_up.write_study(out, arms, question=question, diagnostics=["entropy/a", "entropy/b"]))


@pytest.fixture(scope="session")
def program():
    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find
