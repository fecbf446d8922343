"""What a repeated or changed command trains, and what happens around a run that fails."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from headcount.identity import PACKAGE
from headcount.locations import CONF


def write_study(lab, text):
    (lab.folder / "mine.yaml").write_text(text)
    return "study", "mine.yaml"


def manifest(lab):
    return json.loads((lab.folder / "runs/studies/mine/manifest.json").read_bytes())


def trainings(lab):
    return sum(len(lab.starts(run)) for run in lab.runs())


def test_a_repeated_run_trains_nothing_and_a_new_beam_only_decodes(lab):
    first = lab.run("train", "search.beam=4")
    (run,) = lab.runs()
    files = {file: file.stat().st_mtime_ns for file in run.path.rglob("*") if file.is_file()}
    again = lab.run("train", "search.beam=4", "trainer.devices=2", "wandb.project=other")
    assert "0 of 1 run to do" in again and again.splitlines()[-4:] == first.splitlines()[-4:]
    assert files == {file: file.stat().st_mtime_ns for file in run.path.rglob("*") if file.is_file()}

    lab.run("train", "search.beam=2")
    assert lab.runs() == [run] and lab.starts(run) == [0]
    scores = [json.loads(file.read_bytes()) for file in run.evaluations.glob("*/scores.json")]
    assert sorted(each["search"]["beam"] for each in scores) == [2, 2, 4, 4]
    assert all(file.stat().st_mtime_ns == stamp for file, stamp in files.items() if run.evaluations in file.parents)


@pytest.mark.slow
def test_a_study_trains_only_what_is_new(lab):
    study = write_study(lab, "seeds: [1]\narms: {four: [model.heads=4], greedy: [search.beam=1]}")
    assert "1 of 1 run to do" in lab.run(*study)
    assert "0 of 1 run to do" in lab.run(*study)
    write_study(lab, "seeds: [1]\narms: {renamed: [], two: [model.heads=2]}")
    assert "1 of 2 runs to do" in lab.run(*study)
    assert "1 of 2 runs to do" in lab.run(*study, "--arms", "two", "--seeds", "1,2")
    assert trainings(lab) == len(lab.runs()) == 3

    plan = lab.run(*study, "--seeds", "1,2", "--dry-run")
    assert re.search(r"two +model.heads=2 +\d\d,\d{3} +[\d.]+ +12 +2/2", plan) and re.search(r"renamed .* 1/2", plan)
    assert re.search(r"1 run to do, 1 at once: roughly \d+ seconds", plan)
    for change in ("data.seed=1", "optimizer.lr=0.01"):
        assert "2 runs to do" in lab.run(*study, change, "--dry-run")
    assert trainings(lab) == 3

    # Scores must not outlive the weights that they came from.
    run = lab.of_seed(2)
    run.weights.unlink()
    (run.evaluation("old")).mkdir()
    lab.run(*study, "--arms", "two", "--seeds", "2")
    assert lab.starts(run) == [0, 0] and not run.evaluation("old").exists()


@pytest.mark.slow
def test_changed_code_is_never_silently_reused_or_mixed_in(lab):
    package = shutil.copytree(PACKAGE, lab.folder / "checkout/headcount")
    shutil.copytree(CONF, package / "conf", dirs_exist_ok=True)
    lab.env["PYTHONPATH"] = str(package.parent)
    schedules = package / "training/schedules.py"
    original = schedules.read_text()
    study = write_study(lab, "seeds: [1, 2]\narms: {only: []}")

    def rates(seed):
        return [row["lr"] for row in lab.of_seed(seed).read_history()]

    # The edit comes while the first run trains and the second has yet to start.
    process = lab.start(*study, "launcher.runs_at_once=1", faults="hold update 3 seed=1")
    lab.wait_for("held-1-3")
    schedules.write_text(original + "\nSchedule.__call__ = lambda self, step: 0.5\n")
    (lab.folder / "released").touch()
    lab.finish(process)
    old = rates(1)
    assert rates(2) == old and len(set(old)) > 1

    refusal = lab.run(*study, code=2)
    assert all(run.path.name in refusal for run in lab.runs()) and "--retrain" in refusal and "--reuse" in refusal
    assert "0/2, 2 by other code" in lab.run(*study, "--dry-run")
    lab.run(*study, "--reuse")
    assert [entry["reused"] for entry in manifest(lab)["arms"][0]["runs"]] == [True, True]
    assert trainings(lab) == 2

    lab.run(*study, "--retrain", "--seeds", "1")
    assert len(set(rates(1))) == 1 and not manifest(lab)["arms"][0]["runs"][0]["reused"]
    (shelved,) = lab.folder.glob("runs/replaced/*/history.jsonl")
    assert [json.loads(line)["lr"] for line in shelved.read_text().splitlines()] == old

    schedules.write_text("# Only a comment.\n" + original)
    assert "0 of 1 run to do" in lab.run(*study, "--seeds", "2")


@pytest.mark.slow
def test_two_launches_at_once_train_each_run_once(lab):
    sweep = ["train", "-m", "seed=1,2", "launcher.runs_at_once=1"]
    first = lab.start(*sweep, faults="hold update 3 seed=1")
    lab.wait_for("held-1-3")
    second = lab.start(*sweep)
    lab.wait_until(lambda: "seed 2: done" in second.output() or second.poll() is not None)
    assert "1 running, 1 done" in lab.run("status")
    (lab.folder / "released").touch()
    said = lab.finish(second)
    assert "seed 1: another process is working on it" in said
    assert "seed 1: done, validation" in said and "seed 2: done in" in said
    assert "seed 2: done" in lab.finish(first)
    assert [lab.starts(run) for run in lab.runs()] == [[0], [0]]


@pytest.mark.slow
def test_failures_are_reported_at_once_and_spare_the_other_runs(lab):
    sweep = ["train", "-m", "seed=1,2,3,4", "launcher.runs_at_once=1"]
    faults = "fail update 2 seed=1; kill update 2 seed=2; nan update 2 seed=3; hold update 2 seed=4"
    causes = [
        ("failed", "ValueError: the [bold]callback[/bold] broke"),
        ("interrupted", "killed by SIGKILL"),
        ("diverged", "the loss is nan at step 3"),
    ]
    process = lab.start(*sweep, faults=faults)
    lab.wait_for("held-4-2")
    status = lab.run("status")
    for seed, (state, cause) in enumerate(causes, 1):
        log = os.path.relpath(lab.of_seed(seed).log, lab.folder)
        assert re.search(rf"seed {seed}: {state}: {re.escape(cause)}.* \(log: {log}\)", process.output())
        assert re.search(rf"^{state} .*seed {seed} .*{re.escape(cause)}.*; log: {log}$", status, re.MULTILINE)
    assert "in two lines" in lab.of_seed(1).log.read_text()
    (lab.folder / "released").touch()
    assert "seed 4: done" in lab.finish(process, 1)

    again = lab.run(*sweep, code=1)
    assert "2 of 4 runs to do" in again and "seed 3: diverged earlier" in again
    assert "3 done, 1 diverged" in lab.run("status")


@pytest.mark.slow
def test_each_arm_chooses_on_validation_data_and_only_the_winner_goes_on(lab):
    study = write_study(lab, "seeds: [1, 2]\narms: {only: []}\nchoose: {optimizer.lr: [1e-6, 0.02, 1e30]}")
    settings = ["trainer.max_steps=60", "model.dropout=0"]
    assert "4 runs to do" in lab.run(*study, settings, "--dry-run")
    assert "diverged" in lab.run(*study, settings)
    (arm,) = manifest(lab)["arms"]
    assert arm["chosen"] == {"optimizer.lr": 0.02}
    configs = [json.loads(run.config.read_bytes())["config"] for run in lab.runs()]
    assert sorted((c["seed"], c["optimizer"]["lr"]) for c in configs) == [(1, 1e-6), (1, 0.02), (1, 1e30), (2, 0.02)]
    lab.run(*study, settings)
    assert trainings(lab) == 4


@pytest.mark.slow
def test_a_failed_candidate_leaves_the_choice_open(lab):
    study = write_study(lab, "seeds: [1, 2]\narms: {only: []}\nchoose: {optimizer.lr: [0.01, 0.02]}")
    assert lab.run(*study, faults="fail start 0", code=1).count("failed: ValueError") == 2
    assert manifest(lab)["arms"][0]["runs"] == []


def test_a_mistake_in_the_last_arm_shows_before_anything_trains(lab):
    study = write_study(lab, "arms: {fine: [], broken: [model.heads=5]}")
    assert lab.run(*study, code=2).startswith("headcount: arm 'broken': 5 heads do not divide")
    assert not (lab.folder / "runs").exists()


@pytest.mark.slow
def test_a_terminal_shows_a_live_table(lab):
    reader, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "headcount", "train", *lab.settings],
        cwd=lab.folder,
        env={**os.environ, **lab.env, "FAULTS": "hold update 3", "TERM": "xterm", "COLUMNS": "100"},
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(reader, 4096):
            shown += chunk
            if re.search(rb"step 1/12, loss \d\.\d+, [\d,]+ tokens/s", shown):
                (lab.folder / "released").touch()
    os.close(reader)
    assert process.wait() == 0 and b"all runs" in shown and b"seed 1: done" in shown
