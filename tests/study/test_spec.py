import pytest

from headcount.errors import UserError
from headcount.study.spec import from_command_line, read_study

CLEAN = """\
question: Größer?
base: [data=copy, model=micro]
baseline: 4 heads
seeds: [0, 2]
arms:
  1 head: [model.heads=1]
  4 heads: [model.heads=4]
  16 heads: [model.heads=16]
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return read_study(str(tmp_path / "mine.yaml"))

    return write_and_read


def test_a_study_file(read):
    study = read(CLEAN)
    assert (study.name, study.question, study.seeds, study.axes) == ("mine", "Größer?", [0, 2], ["model.heads"])
    assert study.arms == {"1 head": ["model.heads=1"], "4 heads": ["model.heads=4"], "16 heads": ["model.heads=16"]}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(" ", "\xa0"), "utf-8"),
        (CLEAN.replace("arms", "Arms"), "utf-8"),
        (CLEAN.replace("[0, 2]", "0, 2"), "utf-8"),
        (CLEAN.replace("[model.heads=1]", "model.heads=1"), "utf-8"),
        (CLEAN.replace("[model.heads=1]", "{model.heads: 1}"), "utf-8"),
        (CLEAN.replace("[model.heads=1]", "[model.heads = 1]"), "utf-8"),
    ],
)
def test_files_as_people_type_them(read, text, encoding):
    assert read(text, encoding) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(read, encoding):
    with pytest.raises(UserError, match="not UTF-8"):
        read(CLEAN, encoding)


def test_names_that_yaml_would_convert_stay_as_typed(read):
    assert list(read("arms: {on: [], off: [residual=none], 1e-3: [], 007: []}").arms) == ["on", "off", "1e-3", "007"]


def test_a_grid_crosses_the_arms_and_choose_lists_candidates(read):
    study = read("arms: {pre: [norm=pre], post: []}\ngrid: {model.heads: [1, 2]}\nchoose: {optimizer.lr: [1e-3, 0.01]}")
    assert study.arms["pre, model.heads=2"] == ["norm=pre", "model.heads=2"]
    assert len(study.arms) == 4
    assert study.choose == [["optimizer.lr=1e-3"], ["optimizer.lr=0.01"]]
    assert list(study.narrowed([], "post, model.heads=1,pre,model.heads=2", None).arms) == [
        "pre, model.heads=2",
        "post, model.heads=1",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "no key called seed"),
        ("[0, 2]", "[1, 1]", "different"),
        ("[0, 2]", "[1.5]", "whole numbers"),
        ("16 heads:", "1 head:", "line 8: 1 head comes twice"),
        ("baseline: 4 heads", "baseline: four", "not an arm"),
        ("  1 head", "\t1 head", "line 6"),
        ("model.heads=1]", "seed=1]", "its own seeds"),
        ("model.heads=1]", "heads]", "KEY=VALUE"),
        ("baseline: 4 heads", "grid: {model.heads: [1]}", "more than one"),
        ("baseline: 4 heads", "published: {bleu: {2 heads: 1}}", "not an arm"),
        ("baseline: 4 heads", "name: ../up", "cannot name a folder"),
    ],
)
def test_a_mistake_names_its_cause(read, old, new, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN.replace(old, new))


def test_the_command_line_narrows_a_study(read):
    study = read(CLEAN).narrowed(["model=tiny"], "16, 1 HEAD", "7")
    assert (list(study.arms), study.baseline, study.seeds) == (["1 head", "16 heads"], "1 head", [7])
    assert study.base[-1] == "model=tiny"
    with pytest.raises(UserError, match="sweeps model"):
        read(CLEAN).narrowed(["model.heads=2"], None, None)
    with pytest.raises(UserError, match="no arm called '3'"):
        read(CLEAN).narrowed([], "1,3", None)


def test_a_multirun_is_a_study_named_by_what_differs():
    study = from_command_line(["model.heads=1,4", "norm=pre", "seed=range(0,3)", "positions=glob(r*)"], multirun=True)
    assert (study.base, study.seeds) == (["norm=pre"], [0, 1, 2])
    assert list(study.arms) == [f"model.heads={h}, positions={p}" for h in (1, 4) for p in ("relative", "rotary")]


@pytest.mark.parametrize("override", ["seed=range(100000000)", "optimizer.lr=interval(0,1)"])
def test_an_endless_sweep_is_refused(override):
    with pytest.raises(UserError):
        from_command_line([override], multirun=True)
