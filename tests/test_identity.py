import ast
import sys
from importlib import invalidate_caches

import pytest

from headcount import identity
from headcount.identity import code_fingerprint, own_sources
from headcount.study.plan import make_plan
from headcount.study.spec import from_command_line


@pytest.fixture(scope="module")
def plan(quick):
    def job_for(*overrides):
        (job,) = make_plan(from_command_line([*quick, *overrides], multirun=False)).jobs
        return job

    return job_for


def keys(job):
    return [request.key for request in job.evaluations]


@pytest.mark.parametrize(
    "change",
    [
        *("seed=0", "model.heads=2", "model.cross.heads=2", "attention=dot", "optimizer.betas=[0.9,0.99]"),
        *("batch_tokens=128", "trainer.max_steps=13", "trainer.precision=64", "data.seed=1", "data.val_pairs=13"),
    ],
)
def test_what_changes_training_makes_another_run(plan, change):
    assert plan(change).run.path.name != plan().run.path.name


def test_where_and_how_a_run_goes_does_not(plan):
    same = ["out=elsewhere", "trainer.devices=3", "trainer.threads=2", "trainer.micro_batch_tokens=8"]
    same += ["trainer.checkpoint_seconds=1", "wandb.project=other", "launcher.runs_at_once=2", "model.d_k=8"]
    assert (plan(*same).run.path.name, keys(plan(*same))) == (plan().run.path.name, keys(plan()))
    assert plan("schedule.warmup=0").path == plan("schedule.warmup=0.0").path
    assert plan("search.beam=2").path == plan().path and not set(keys(plan("search.beam=2"))) & set(keys(plan()))


def test_data_counts_by_its_content_and_a_test_set_only_keys_its_evaluation(tmp_path):
    def job_for(folder, **extra):
        (tmp_path / folder).mkdir()
        for name in ("train", "val", "test"):
            words = [f"{name} {number}" for number in range(20)] + extra.get(name, [])
            (tmp_path / folder / f"{name}.csv").write_text("source,target\n" + "".join(f"{w},{w}.\n" for w in words))
        files = [f"data.{name}={tmp_path / folder / name}.csv" for name in ("train", "val", "test")]
        (job,) = make_plan(from_command_line(["data=files", "model=micro", *files], multirun=False)).jobs
        return job

    first, copy, retested = job_for("first"), job_for("copy"), job_for("retested", test=["more"])
    assert (copy.path, keys(copy)) == (first.path, keys(first))
    assert retested.path == first.path and keys(retested)[0] == keys(first)[0] and keys(retested)[1] != keys(first)[1]
    assert job_for("grown", train=["more"]).path != first.path


def test_the_fingerprint_covers_all_that_the_training_code_imports():
    """A new module must be listed in identity.py, or here if it cannot change the weights."""
    elsewhere = {
        "data.corpus",
        "data.tokenizer",
        "config.variants",
        "config.schema",
    }  # the run's id covers their output
    harmless = {"errors", "limits", "storage", "runs", "hardware", "metrics", "evaluation"}
    harmless |= {f"training.{name}" for name in ("callbacks", "checkpoints", "diagnostics", "history", "profile")}
    files = identity.package_files(identity.TRAINING_CODE)
    covered = {".".join(file.relative_to(identity.PACKAGE).with_suffix("").parts) for file in files}
    imported = {
        node.module.removeprefix("headcount.")
        for file in files
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("headcount.")
    }
    assert "model.attention" in covered and imported - covered <= elsewhere | harmless


def test_a_users_modules_count_with_all_that_they_import_but_not_their_comments(tmp_path, monkeypatch):
    sources = {
        "own_lab/__init__.py": "",
        "own_lab/score.py": "import torch\nfrom . import scale\ndef Score():\n    import own_late\n",
        "own_lab/scale.py": "SCALE = 1\n",
        "own_late.py": "X = 1\n",
    }
    (tmp_path / "own_lab").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    config = {"attention": {"_target_": "own_lab.score.Score"}}

    def fingerprint(**edits):
        for name, text in sources.items():
            (tmp_path / name).write_text(text + edits.get(name.removesuffix(".py").rpartition("/")[2], ""))
        invalidate_caches()
        identity.without_comments.cache_clear()
        return code_fingerprint(config)

    first = fingerprint()
    assert own_sources(config) == sources and first != code_fingerprint({})
    assert fingerprint(scale="\n\n# why\n", __init__='"""A docstring."""') == first
    assert len({first, fingerprint(scale="SCALE = 2"), fingerprint(own_late="X = 2")}) == 3
    for name in [name for name in sys.modules if name.startswith("own_lab")]:
        del sys.modules[name]
