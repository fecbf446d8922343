import csv
import html
import io
import json
import re
import subprocess
import sys
from itertools import combinations, product

import matplotlib
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.text import Text
from rich.cells import cell_len

from headcount.cli.main import main
from headcount.report import curves, measures, style, terminal
from headcount.report.build import write_report
from headcount.report.examples import examples
from headcount.report.pages import escape_markdown
from headcount.report.plotting import Album


def drawn(report):
    return {path.stem for path in report.folder.glob("figures/*.pdf")}


def test_every_form_is_written(awkward):
    assert drawn(awkward) == {"scores", "differences", "cost", "length", "learning", "diagnostics-1"}
    for name in ("report.html", "report.md", "table.tex", "runs.csv", "summary.csv", "report.json"):
        assert "注意力头" in (awkward.folder / name).read_text("utf-8")
    for link in re.findall(r"\]\((figures/.*?)\)", (awkward.folder / "report.md").read_text("utf-8")):
        assert (awkward.folder / link).is_file()
    assert all(b"/Type3" not in picture.pdf.read_bytes() for picture in awkward.pictures)


def test_text_stays_text_in_html_and_markdown(awkward, awkward_names):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for page in (awkward.page.read_text("utf-8"), markdown.render((awkward.folder / "report.md").read_text("utf-8"))):
        assert "<script" not in page
        cells = [html.unescape(text) for text in re.findall(r">([^<>]+)<", page)]
        assert set(awkward_names) <= set(cells)
        assert any(cell.startswith(" ".join(awkward_names)) and "hypotheses" in cell for cell in cells)


@pytest.mark.parametrize(
    "text", ["1. one", "2) two", "- a", "+ a", "# a", "> a", "===", "---", "![a](b)", "<b>", "a\\"]
)
def test_markdown_marks_at_the_start_of_a_line_stay_text(text):
    assert html.unescape(MarkdownIt().render(escape_markdown(text))) == f"<p>{text}</p>\n"


def test_text_stays_text_in_csv_and_json(awkward, awkward_names):
    for name in ("runs.csv", "summary.csv"):
        rows = list(csv.DictReader(io.StringIO((awkward.folder / name).read_text("utf-8-sig"))))
        assert {row["arm"] for row in rows} == {"'" + awkward_names[0], *awkward_names[1:]}
    assert min(float(row["difference"]) for row in rows if row["difference"]) < 0  # Numbers are not quoted.
    assert [row["arm"] for row in json.loads((awkward.folder / "report.json").read_bytes())["arms"]] == awkward_names


def test_piped_output_has_whole_rows_and_ends_with_the_page(awkward, awkward_names, capsys):
    terminal.show(awkward)
    lines = capsys.readouterr().out.splitlines()
    for name in awkward_names:
        assert any(line.startswith(name) and line.count("±") == 4 for line in lines)
    assert "entropy at the end of training, mean ± SD over seeds" in lines
    assert awkward.findings.answer in lines
    assert lines[-1] == f"Report: {awkward.page}"


def test_an_80_column_terminal_loses_nothing(awkward, capsys, monkeypatch):
    terminal.show(awkward)
    piped = capsys.readouterr().out
    for name, value in {"COLUMNS": "80", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    terminal.show(awkward)
    shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert max(map(cell_len, shown.splitlines()[:-1])) <= 80
    assert sorted(re.sub(r"[\s─]", "", shown)) == sorted(re.sub(r"[\s─]", "", piped))


def test_examples_are_the_sentences_with_the_largest_gaps(find, arm):
    board = find([arm("a", text="from a"), arm("b", text="from b")]).boards[0]
    for evaluation in board.entries[1].evaluations:
        evaluation.statistics["chrf"][17, 2::3] = 0
    worst = examples(board)["b"][2]
    assert (worst.line, worst.source, worst.reference) == (18, "from a sources 17", "from a references 17")
    assert [each.text for each in worst.translations] == ["from a hypotheses 17", "from b hypotheses 17"]


NONE_DONE = dict.fromkeys((1, 2, 3), "missing")
FIGURES = {"scores", "cost", "length", "learning"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("arms", "study", "answer", "figures"),
    [
        ([{"statuses": NONE_DONE}] * 2, {}, "No run has finished", set()),
        ([{}] * 2, {"seeds": []}, "“0” and “1”: no runs until", set()),
        ([{"statuses": dict.fromkeys((1, 2, 3), "diverged")}], {}, "No run has finished", {"learning"}),
        ([{"statuses": NONE_DONE}, {}], {"axes": ["n"]}, "The baseline “0” has no finished run", FIGURES),
        ([{}], {"seeds": [0], "sets": ["val"], "question": ""}, "On validation, “0” scores", FIGURES),
        (
            [{"quality": 9}, {"quality": -9, "scores": {"perplexity": float("inf")}}],
            {"sets": ["val", "a", "b"], "sentences": 1, "axes": ["n"]},
            "“1” is worse",
            FIGURES - {"length"} | {"differences", "scores-2", "differences-2"},
        ),
    ],
)
def test_partial_and_odd_studies(write_study, arm, arms, study, answer, figures, capsys):
    folder = write_study([arm(str(n), settings={"n": n}, **each) for n, each in enumerate(arms)], **study)
    report = write_report(folder)
    terminal.show(report)
    assert answer in capsys.readouterr().out
    assert drawn(report) == figures


def test_a_rebuild_leaves_no_stale_figure(write_study, arm):
    folder = write_study([arm("a", statuses={1: "failed"})], seeds=[1])
    assert drawn(write_report(folder)) == {"learning"}
    write_study([arm("b", statuses=NONE_DONE)])
    assert not drawn(write_report(folder))


@pytest.mark.parametrize(("spaced", "side"), [(True, "source"), (False, "reference")])
def test_length_bins_hold_every_sentence_and_their_own_bleu(find, arm, tmp_path, monkeypatch, spaced, side):
    findings = find([arm("a")], seeds=[1])
    counts = findings.boards[0].entries[0].evaluations[0].statistics
    if not spaced:
        counts["source_words"][:] = 1
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: saved.append(figure))
    curves.lengths(Album(tmp_path), findings.study, findings.boards[0], "")
    (axes,) = saved[0].axes
    bins = [map(int, re.findall(r"\d+", tick.get_text())) for tick in axes.get_xticklabels()]
    lengths, total = counts["bleu"][:, 1], 0
    for (low, high, size), score in zip(bins, axes.lines[0].get_ydata(), strict=True):
        inside = counts["bleu"][(low <= lengths) & (lengths <= high)]
        assert (size, score) == pytest.approx((len(inside), float(measures.bleu(inside.sum(0)))))
        total += size
    assert total == 200
    assert side in axes.get_xlabel()


def overlaps(figure):
    """Texts of a laid-out figure that touch each other or leave the page."""
    figure.canvas.draw()
    # Ticks beyond an axis's limits exist, but are not drawn.
    hidden = set()
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis, *(child.xaxis for child in axes.child_axes)):
            shown = axis._update_ticks()
            hidden |= {label for tick in axis.majorTicks if tick not in shown for label in (tick.label1, tick.label2)}
    texts = [text for text in dict.fromkeys(figure.findobj(Text)) if text.get_visible() and text.get_text()]
    boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in texts if text not in hidden]
    outside = [text for text, box in boxes if not all(figure.bbox.contains(*corner) for corner in box.corners())]
    return outside + [(a, b) for (a, first), (b, second) in combinations(boxes, 2) if first.overlaps(second)]


STUDIES = {
    "two": ([{"norm": "post"}, {"norm": "pre"}], {}),
    "heads": ([{"model.heads": 2**n} for n in range(6)], {"published": {"bleu": {"model.heads=1": 24.9}}}),
    "rates": ([{"optimizer.lr": round(1e-5 * 1.4**n, 7)} for n in range(20)], {}),
    "grid": (
        [{"model.layers": n, "positions": p} for n, p in product(range(5), ("sinusoidal", "learned", "none", "alibi"))],
        {},
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["two", *(pytest.param(name, marks=pytest.mark.slow) for name in list(STUDIES)[1:])])
def test_figures_have_labelled_axes_and_no_overlapping_text(write_study, arm, monkeypatch, caplog, name):
    settings, study = STUDIES[name]
    arms = [
        arm(
            ", ".join(f"{key}={value}" for key, value in each.items()),
            0.02 * n,
            each,
            result={"parameters": 1e6 * (n + 1), "flops_per_token": 6e6 * (n + 1)},
            setup={"config": {"model": {"d_k": 128 >> n}}},
        )
        for n, each in enumerate(settings)
    ]
    checked = {}

    def check(figure, path):
        path.touch()
        if path.suffix == ".png":
            checked[path.stem] = overlaps(figure)
            assert all(axes.get_xlabel() or axes.get_ylabel() for axes in figure.axes)

    monkeypatch.setattr(Figure, "savefig", check)
    write_report(write_study(arms, axes=list(settings[0]), diagnostics=[f"norm/{n}" for n in range(3)], **study))
    assert not caplog.records
    assert checked == {stem: [] for stem in {*FIGURES, "differences", "diagnostics-1", *["grid"] * (name == "grid")}}


def test_the_users_matplotlib_settings_are_neither_used_nor_changed(write_study, arm):
    with matplotlib.rc_context({"text.usetex": True, "pdf.fonttype": 3}):
        (picture,) = write_report(write_study([arm("a_$b", statuses={1: "failed"})], seeds=[1])).pictures
        assert matplotlib.rcParams["text.usetex"]
    assert b"/Type3" not in picture.pdf.read_bytes()


def test_a_missing_font_gets_one_line_of_advice(tmp_path, caplog, recwarn):
    style._say_that_a_font_is_missing.cache_clear()
    for name in "ab":
        with style.drawing([tmp_path / f"{name}.png"], 1) as figure:
            figure.add_subplot().set_title("\U0010fffd\U0010fffc")
    (record,) = caplog.records
    assert "install the font" in record.message
    assert not recwarn.list


def test_the_command_imports_no_training_library(write_study, arm):
    folder = write_study([arm("a"), arm("b")])
    command = [sys.executable, "-X", "importtime", "-m", "headcount", "report", folder]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "matplotlib" in imported
    assert not imported & {"torch", "lightning", "hydra", "wandb", "pandas", "datasets"}
    assert done.stdout.endswith(f"Report: {folder}/report/report.html\n")


def test_mistakes_get_one_line(write_study, arm, tmp_path, monkeypatch, capsys):
    folder = write_study([arm("a", statuses=NONE_DONE)])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "study.yaml").touch()
    monkeypatch.chdir(tmp_path)
    for arguments, said in (
        (["nowhere"], "nowhere is not a study's folder"),
        (["runs"], "give one such as runs/studies/made-up"),
        (["mine"], "`headcount study mine/study.yaml` runs it"),
        ([folder, "--out", "mine"], "mine holds other files"),
        ([folder, "--export", "mine"], "nothing to export"),
    ):
        monkeypatch.setattr(sys, "argv", ["headcount", "report", *map(str, arguments)])
        assert main() == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert said in line
