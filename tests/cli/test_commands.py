import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest


def test_a_study_prints_a_table_and_leaves_nothing_from_the_libraries(headcount, quick, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    done = headcount("study", "quickstart", *quick, "--arms", "1,4", "--seeds", "1,2", env={"TMPDIR": str(scratch)})
    assert not list(scratch.glob("*wandb-*"))
    rows = [line for line in done.stdout.splitlines() if line.strip().startswith(("1 head", "4 heads"))]
    assert len(rows) >= 2
    assert all("±" in row for row in rows[:2])
    assert "report.html" in done.stdout.strip().splitlines()[-1]
    assert "wandb sync" in done.stderr
    for noise in ("Warning", "Tip", "litlogger", "GPU available", "wandb:", "\x1b"):
        assert noise not in done.stdout + done.stderr
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 4


def test_a_terminal_gets_progress_bars(quick, tmp_path):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "headcount", "train", *quick, "debug=profile"]
    env = {**os.environ, "TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(command, cwd=tmp_path, stdin=terminal, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # which is how a terminal ends on Linux
            while chunk := os.read(reader, 65536):
                shown += chunk
    os.close(reader)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert "aten::" in shown.decode()


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "trian",
        "train --frobnicate",
        "train model.head=3",
        "study nowhere",
        "translate nowhere",
        "evaluate nowhere",
        "status nowhere",
        "report nowhere",
    ],
)
def test_a_mistake_is_one_line_and_a_failing_exit(headcount, arguments):
    done = headcount(*arguments.split(), code=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_translate_gives_a_line_for_every_line(headcount, trained):
    source = next(trained.glob("evaluations/*/sources.txt"))
    first, expected = (file.read_text().splitlines()[0] for file in (source, source.with_name("hypotheses.txt")))
    lines = [f"\ufeff{first}\r", "", "  ", "猫が好き 🐈", "a\rb\u2028c\x85d", "</s>", first]
    output = headcount("translate", trained, input="\n".join(lines).encode(), encoding=None).stdout.decode()
    assert len(output.splitlines()) == output.count("\n") == len(lines)
    assert [output.splitlines()[index] for index in (0, 1, 2, 6)] == [expected, "", "", expected]


def test_translate_answers_each_line_before_the_next_arrives_and_refuses_a_long_one(trained):
    command = [sys.executable, "-m", "headcount", "translate", trained]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        for _ in range(2):
            print("a b c", file=process.stdin, flush=True)
            assert process.stdout.readline().endswith("\n")
        print("a " * 2000, file=process.stdin, flush=True)
        assert process.wait(60) == 2
        assert "line 3 has" in process.stderr.read()


def test_evaluate_repeats_the_runs_own_scores(headcount, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "moved")
    folder = next(run.glob("evaluations/*"))
    files = "--source", folder / "sources.txt", "--reference", folder / "references.txt"
    found = json.loads(headcount("evaluate", run, *files, "--json").stdout)
    expected = json.loads((folder / "scores.json").read_text())
    for key in ("bleu", "chrf", "perplexity", "sentences"):
        assert found[key] == pytest.approx(expected[key])
    assert len(list(run.glob("evaluations/*"))) == 3


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("--help", "torch"),
        ("train --help", "torch"),
        ("status {}", "torch"),
        ("translate {}", "lightning torchmetrics hydra"),
    ],
)
def test_commands_import_only_what_they_need(headcount, trained, arguments, absent):
    done = headcount(
        *(word.format(trained) for word in arguments.split()), input="", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "headcount.errors" in imported
    assert not imported & set(absent.split())
