"""The package as a user installs it, run from an empty folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
STUDY = """\
question: Does my corpus need positions?
base: [data=files, data.train=my corpus.tsv, data.source=en, data.target=de, model=micro, trainer.max_steps=5]
seeds: [1]
arms:
  with: []
  without: [positions=none]
"""


def run(*command, **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_shipped_and_own_studies_run_from_an_empty_folder(source, tmp_path):
    project, environment, empty = tmp_path / "project", tmp_path / "environment", tmp_path / "empty"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "runs", "tests", "__pycache__"))
    venv.create(environment)
    python, command = environment / "bin/python", environment / "bin/headcount"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", project, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            run("git", *words.split(), cwd=project)
        package = f"git+file://{project}"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "-I",
        "--prefix",
        environment,
        package,
    )
    shutil.rmtree(project)
    # The dependencies are borrowed, which saves gigabytes. This does not bring in the editable checkout.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    empty.mkdir()
    assert run(python, "-c", "from headcount.locations import CONF; print(CONF)", cwd=empty).startswith(str(site))

    cut_down = "--seeds", "1", "--arms", "4", "trainer.max_steps=5", "search.max_extra=1"
    assert "4 heads" in run(python, command, "study", "quickstart", *cut_down, cwd=empty)
    (empty / "my corpus.tsv").write_text("en\tde\n" + "".join(f"Number {n}.\tZahl {n}.\n" for n in range(300)))
    (empty / "mine.yaml").write_text(STUDY)
    assert "without" in run(python, command, "study", "mine.yaml", cwd=empty)
    assert (empty / "runs/studies/mine/report/report.html").exists()
