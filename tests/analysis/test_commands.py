import base64
import io
import json
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from headcount.analysis.map_figure import COLOURS
from headcount.analysis.maps import attention_maps
from headcount.cli.main import dispatch
from headcount.errors import UserError
from headcount.translator import load

AWKWARD = "猫 <b>$x$</b>"


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    """Moved away from its study, and with no corpus to be found."""
    monkeypatch.setenv("HEADCOUNT_CACHE", str(tmp_path / "nothing"))
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained, tmp_path / "moved")


def command(*arguments):
    assert dispatch([str(argument) for argument in arguments]) == 0


def test_heads_of_a_moved_run(run, capsys):
    command("heads", run, "--points=2", "--shuffles=2")
    heads, pruning = (pd.read_csv(run / "heads" / name) for name in ("heads.csv", "pruning.csv"))
    best = heads.loc[heads["mirror_share"].idxmax()]
    assert (best["site"], best["mirror_offset"]) == ("cross", 0)
    out = capsys.readouterr().out
    assert "12 heads over 100 sentences" in out
    assert re.search(rf"cross +1 +{best['head']} .* reversing", out)

    bleu = pruning.pivot(index="pruned", columns="order", values="bleu")
    assert list(bleu.index) == [0, 4, 8]
    assert list(bleu.loc[0]) == pytest.approx(
        [json.loads((run / "result.json").read_text())["val"]["bleu"]] * 3, abs=1e-3
    )
    assert {file.name for file in (run / "heads").iterdir()} == {
        f"{name}.{kind}" for name in ("heads", "pruning") for kind in ("csv", "png", "pdf")
    }


def test_heads_on_the_users_own_sentences(run, tmp_path, capsys):
    (tmp_path / "s.txt").write_text("a b\n\nc d e\n")
    (tmp_path / "r.txt").write_text("b a\n\ne d c\n")
    command("heads", run, "--source=s.txt", "--reference=r.txt", "--points=0", "--out=there")
    assert "over 2 sentences" in capsys.readouterr().out
    assert sorted(file.name for file in (tmp_path / "there").iterdir()) == ["heads.csv", "heads.pdf", "heads.png"]


def test_the_page_holds_each_heads_weights_and_keeps_text_as_text(run):
    command("attention", run, AWKWARD, "--target", "a b")
    page, translator = (run / "attention.html").read_text("utf-8"), load(run)
    assert "猫 &lt;b&gt;$x$&lt;/b&gt;" in page
    assert "<b>" not in page
    sites = attention_maps(translator, *translator.encode([AWKWARD, "a b"]))
    expected = [weights for maps in sites.values() for weights in maps.layers[1]]
    pictures = re.findall(r'head \d" src="data:image/png;base64,([^"]+)', page)
    for picture, weights in zip(pictures, expected, strict=True):
        np.testing.assert_allclose(imread(io.BytesIO(base64.b64decode(picture))), COLOURS(weights), atol=0.01)


@pytest.mark.parametrize(("name", "start"), [("maps.png", b"\x89PNG"), ("new/maps.PDF", b"%PDF")])
def test_maps_as_a_figure(run, tmp_path, name, start):
    command("attention", run, "a $x^$", "--site=cross", "--layer=1", "--out", name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["heads", "--source=s.txt"], "go together"),
        (["heads", "--sentences=0"], "out of range"),
        (["attention", " "], "is blank"),
        (["attention", "a\udcff"], "not valid UTF-8"),
        (["attention", "a", "--out=maps.jpg"], "must end in .html, .png or .pdf"),
        (["attention", "a " * 201], "a map holds 200"),
        (["attention", "a", "--site=self"], "choose from encoder, decoder, cross"),
        (["attention", "a", "--layer=2"], "choose from 1 to 1"),
        (["attention", "猫" * 60, "--out=maps.png"], "too many for one figure"),
    ],
)
def test_mistakes_get_one_line(run, arguments, message):
    with pytest.raises(UserError, match=message):
        command(arguments[0], run, *arguments[1:])


def test_a_run_without_its_evaluations_asks_for_sentences(run):
    shutil.rmtree(run / "evaluations")
    with pytest.raises(UserError, match="--source and --reference"):
        command("heads", run)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser_each_label_stands_at_its_cell(run, width):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    command("attention", run, AWKWARD * 2, "--target", "一只狗 runs")
    quiet, complaints = ["--disable-background-networking", "--disable-component-update"], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((run / "attention.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("dd").all_inner_texts() == [AWKWARD * 2, "一只狗 runs"]
        figure = page.locator("#cross figure").last
        image = figure.locator("img").bounding_box()
        for side, start, size in ((".queries", "y", "height"), (".keys", "x", "width")):
            boxes = [label.bounding_box() for label in figure.locator(f"{side} span").all()]
            expected = image[start] + np.arange(len(boxes)) * image[size] / len(boxes)
            np.testing.assert_allclose([box[start] for box in boxes], expected, atol=1)
    assert not complaints
