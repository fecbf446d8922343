import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

from headcount import locations, results
from headcount.cli.main import dispatch
from headcount.errors import UserError
from headcount.report import frame, shipped
from headcount.report.findings import analyse, read_study
from headcount.storage import FORMAT, read_json


def roughly(value):
    """Sums differ in their last bits from one BLAS to another."""
    if isinstance(value, dict):
        return {key: roughly(each) for key, each in value.items()}
    if isinstance(value, list):
        return [roughly(each) for each in value]
    return pytest.approx(value, rel=1e-6) if isinstance(value, float) else value


def assert_regenerates(folder):
    committed = read_json(folder / "results" / "report.json")
    assert committed == roughly({**frame.numbers(analyse(read_study(folder))), "format": FORMAT})


@pytest.mark.parametrize(
    "folder", sorted(filter(shipped.has_results, locations.EXPERIMENTS.glob("*"))), ids=lambda path: path.name
)
def test_every_shipped_study_regenerates_its_committed_numbers(folder):
    assert_regenerates(folder)


@pytest.fixture
def experiments(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "EXPERIMENTS", tmp_path / "package" / "experiments")
    monkeypatch.chdir(tmp_path)
    return locations.EXPERIMENTS


def test_an_export_regenerates_the_report_without_the_runs(write_study, arm, experiments):
    arms = [arm("a"), arm("b", 0.1, statuses={3: "diverged"}), arm("c", trained_as="a")]
    folder = write_study(arms, diagnostics=["entropy/cross"], shipped="heads")
    dispatch(["report", str(folder), "--export", str(experiments / "heads")])
    numbers, table = (folder / "report" / "report.json").read_bytes(), results(folder)
    shutil.rmtree("runs")
    before = {path: path.stat().st_mtime_ns for path in experiments.rglob("*")}

    dispatch(["report", "experiments/heads"])

    assert Path("runs/reports/heads/report.json").read_bytes() == numbers
    for drawn, exported in (("scores", "figure"), ("diagnostics-1", "diagnostics-1")):
        picture = Path(f"runs/reports/heads/figures/{drawn}.png").read_bytes()
        assert picture == (experiments / f"heads/results/{exported}.png").read_bytes()
    assert results("experiments/heads").equals(table)
    assert {path: path.stat().st_mtime_ns for path in experiments.rglob("*")} == before
    assert_regenerates(experiments / "heads")
    record = experiments / "heads" / "results" / "study.json"
    record.write_text(record.read_text().replace('"bleu": 3', '"bleu": 2', 1))
    with pytest.raises(AssertionError):
        assert_regenerates(experiments / "heads")


def test_seeds_exported_in_parts_give_the_report_of_the_whole(made_up, arm, experiments, tmp_path):
    def export(place, arms, seeds, *options):
        folder = made_up.write_study(tmp_path / place, arms, seeds, command=f"train {place}")
        dispatch(["report", str(folder), "--export", *options])

    whole = [arm("a"), arm("b", 0.1, statuses={1: "diverged"}), arm("c")]
    export("whole", whole, (1, 2, 3), "together")
    export("first", [whole[0], arm("b", 0.1, statuses={1: "diverged", 3: "missing"})], (1, 3), "parts", "--add")
    # Seed 1 had ended, so other results for it must not get in.
    export("luckier", [arm("b", 0.9), arm("a", statuses={1: "missing"})], (1,), "parts", "--add")
    export("second", whole, (1, 2, 3), "parts", "--add")

    assert results("parts").equals(results("together"))
    assert shipped.read(Path("parts")).command == "train first; train luckier; train second"
    assert Path("parts/results/figure.png").read_bytes() == Path("together/results/figure.png").read_bytes()
    assert_regenerates(Path("parts"))


@pytest.mark.parametrize(
    ("setup", "name", "said"),
    [
        ({"config": {"model": {"d_model": 128}, "trainer": {"max_steps": 9}}}, "a", "exported ones in trainer$"),
        ({"data": {"fingerprint": "other"}}, "a", "exported ones in corpus$"),
        ({}, "b", "holds the study 'a'"),
    ],
)
def test_other_runs_are_not_added_to_an_export(made_up, arm, experiments, tmp_path, setup, name, said):
    shipped.write(read_study(made_up.write_study(tmp_path / "first", [arm("x")], (1,), name="a")), Path("parts"))
    before = Path("parts/results/study.json").read_bytes()
    folder = made_up.write_study(tmp_path / "second", [arm("x", setup=setup)], (2,), name=name)
    with pytest.raises(UserError, match=said):
        dispatch(["report", str(folder), "--export", "parts", "--add"])
    assert Path("parts/results/study.json").read_bytes() == before


def test_statistics_and_curves_survive_exactly(write_study, arm, tmp_path):
    study = read_study(write_study([arm("a")], seeds=[1]))
    ours = study.arms[0].runs[0]
    ours.evaluations["val"].statistics["chrf"][0] = [128, 40_000, 0] * 6
    ours.evaluations["val"].statistics["bleu"][0, 0] = 128
    shipped.write(study, tmp_path)
    theirs = shipped.read(tmp_path).arms[0].runs[0]
    np.testing.assert_equal(theirs.curves, ours.curves)
    np.testing.assert_equal(theirs.evaluations["val"].statistics, ours.evaluations["val"].statistics)


def test_an_export_holds_no_text_and_no_folder_names(write_study, arm, tmp_path):
    config = {
        "out": "/home/secret",
        "wandb": {"entity": "secret"},
        "folder": str(tmp_path),
        "train": ["/home/secret dir/train.en", "~/secret/b"],
        "attention": {"_option_": "attention/dot"},
    }
    arms = [arm("d / h", settings={"data.val": "[/secret/a,../secret/b]"}, setup={"config": config}, text="secret")]
    command = "headcount study heads 'data.test=\"/secret dir/t.tsv\"' out=/secret/runs seed=1"
    study = read_study(write_study(arms, command=command))
    study.arms[0].runs[0].status, study.arms[0].runs[0].cause = "failed", "cannot encode 'secret'"
    shipped.write(study, tmp_path / "out")
    record = (tmp_path / "out/results/study.json").read_bytes()
    everything = record + lzma.decompress((tmp_path / "out/results/arrays.npz.xz").read_bytes())
    assert b"secret" not in everything
    assert str(tmp_path.parent).encode() not in everything
    assert all(kept in record for kept in (b'"d / h"', b'"attention/dot"', b'"train.en"', b"data.val=[a,b]"))
    assert json.loads(record)["command"] == "headcount study heads 'data.test=\"t.tsv\"' seed=1"


def test_arms_that_differ_only_in_folders_are_refused(write_study, arm, tmp_path):
    with pytest.raises(UserError, match="told apart only by folder names"):
        shipped.write(read_study(write_study([arm("x=/a/t"), arm("x=/b/t")])), tmp_path)


def test_a_rerun_shows_the_shipped_figures_in_their_own_column(made_up, find, arm, experiments, tmp_path):
    theirs = read_study(made_up.write_study(tmp_path / "theirs", [arm(name, 0.5) for name in "abcde"]))
    theirs.arms[4].runs[0].id = "other"
    shipped.write(theirs, experiments / "heads")
    changes = [{}, {"signature": "tok:none"}, {"search": {"beam": 1}}, {"set_hash": "mine"}, {}]
    findings = find([arm(name, scores=change) for name, change in zip("abcde", changes, strict=True)], shipped="heads")
    (table,) = findings.beside
    assert table.header == ["Arm", "BLEU here", "Shipped BLEU", "Comparable"]
    assert [(row[0], row[3]) for row in table.rows] == [
        ("a", "yes"),
        ("c", "no: other decoding"),
        ("e", "yes; trained differently"),
    ]
    assert all(float(row[1].split()[0]) + 5 < float(row[2].split()[0]) for row in table.rows)
    for change, reason in ((changes[1], "scoring"), (changes[3], "test set")):
        assert find([arm("a", scores=change)], shipped="heads").beside[0].rows[0][3] == f"no: other {reason}"
    assert find([arm("a")], shipped="never-run").beside == []
