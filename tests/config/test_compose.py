import pytest

from headcount.config.compose import compose
from headcount.errors import UserError
from headcount.locations import CONF
from headcount.study.plan import make_plan
from headcount.study.spec import from_command_line


@pytest.mark.parametrize("group", ["model", "recipe", "optimizer", "schedule", "debug"])
def test_every_shipped_option_makes_a_plan(group):
    options = sorted(file.stem for file in (CONF / group).glob("*.yaml"))
    plan = make_plan(from_command_line(["data=copy", "data.train_pairs=50", f"{group}={','.join(options)}"], True))
    assert len({job.path for job in plan.jobs}) == len(options) > 1


def test_head_sizes_follow_the_width_unless_set():
    model = compose(["model=tiny", "model.heads=8", "model.d_v=10", "model.cross.heads=2"])["model"]
    assert [(model[site]["d_k"], model[site]["d_v"]) for site in ("encoder", "cross")] == [(16, 10), (64, 10)]


def test_a_site_takes_its_own_score():
    model = compose(["attention=dot", "attention@model.cross.score=additive"])["model"]
    assert model["encoder"]["score"] == {"_option_": "attention/dot"}
    assert model["cross"]["score"] == {"_option_": "attention/additive"}


def test_later_wins():
    assert compose(["recipe=paper"])["model"]["d_model"] == 512
    config = compose(["model=big", "recipe=paper", "model=tiny", "label_smoothing=0.3", "label_smoothing=0.2"])
    assert (config["model"]["d_model"], config["label_smoothing"]) == (128, 0.2)
    assert compose(["recipe=paper", "trainer.max_epochs=2"])["trainer"]["max_steps"] is None


@pytest.mark.parametrize(
    "path", ["my data/a.tsv", "epoch=1.tsv", "x[1].tsv", "données/语料.tsv", "it's (2).tsv", "a&b.tsv"]
)
def test_paths_need_no_quotes(path):
    assert compose(["data=files", f"data.train={path}"])["data"]["train"] == path
    assert compose(["data=files", f"data.train=[{path},{path}]"])["data"]["train"] == [path, path]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.head=4", "did you mean model.heads"),
        ("heads=4", "did you mean model.heads"),
        ("+model.hedas=4", "no setting called model.hedas"),
        ("++sed=4", "no setting called sed"),
        ("model.heads=four", "model.heads: .*Integer"),
        ("model.heads=0", "model.heads=0 is out of range"),
        ("model.heads=3", "3 heads do not divide"),
        ("model.kv_heads=3", "3 key/value heads"),
        ("model.heads=1,2", "train -m"),
        ("model.dropout=1", "out of range"),
        ("model.dropout=nan", "out of range"),
        ("attention=additiv", "choose from additive, dot, scaled_dot"),
        ("trainer.precision=16", "choose from"),
        ("trainer.validations=null", "trainer.validations"),
        ("optimizer.lr=fast", "lr to be of type float"),
        ("optimizer.lr=-1", "optimizer=muon"),
        ("+optimizer.nesterov=true", "no setting called nesterov"),
        ("schedule.warmup=-1", "negative"),
        ("mixer=lstm positions=rotary", "does nothing"),
        ("mixer=lstm model.encoder.heads=2", "does nothing"),
        ("diagnostics=[entropy]", "no diagnostic"),
        ("+callbacks.mine._target_=nowhere.Thing", "nowhere.Thing"),
        ("attention._target_=nowhere.Thing", "cannot import"),
        ("hydra.run.dir=x", "out="),
        ("model", "KEY=VALUE"),
        ("~model.heads", "model.heads"),
        ("~optimizer", "optimizer"),
        ("model.encoder=3", "model.encoder"),
        ("out=${nothing}", "nothing"),
    ],
)
def test_a_mistake_is_one_line_before_anything_trains(overrides, message):
    with pytest.raises(UserError, match=message) as caught:
        make_plan(from_command_line(["data=copy", "data.train_pairs=50", *overrides.split()], multirun=False))
    assert "\n" not in str(caught.value)


def test_an_own_option_may_not_hide_behind_a_shipped_one(tmp_path):
    (tmp_path / "attention").mkdir()
    (tmp_path / "attention/dot.yaml").write_text("_target_: mine.Dot")
    with pytest.raises(UserError, match="rename it"):
        compose([], [tmp_path])
