"""The report as a browser, LaTeX and a PDF reader see it."""

import re
import subprocess

import pytest

from headcount.report import latex

pytestmark = pytest.mark.slow

QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


def squeezed(text):
    return re.sub(r"\s", "", text)


@pytest.fixture
def pdf_text(program):
    def read(path):
        done = subprocess.run([program("pdftotext"), "-raw", path, "-"], capture_output=True, text=True, check=True)
        assert not done.stderr
        return squeezed(done.stdout)

    return read


@pytest.fixture
def typeset(program, pdf_text, tmp_path):
    def run(engine, preamble, table):
        (tmp_path / "table.tex").write_text(table, "utf-8")
        document = r"\documentclass{article}\usepackage{booktabs}" + preamble
        document += r"\begin{document}\input{table}\end{document}"
        (tmp_path / "paper.tex").write_text(document, "utf-8")
        command = [program(engine), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        log = (tmp_path / "paper.log").read_text("utf-8", "replace")
        assert "Missing character" not in log
        return pdf_text(tmp_path / "paper.pdf"), log

    return run


def test_awkward_names_are_typeset_with_the_preamble_that_the_file_suggests(awkward, awkward_names, typeset):
    table = (awkward.folder / "table.tex").read_text("utf-8")
    text, _ = typeset("lualatex", re.search(r"^% (\\usepackage\{fontspec\}.*)", table, re.MULTILINE)[1], table)
    assert all(squeezed(name) in text for name in awkward_names)


def test_pdflatex_needs_only_booktabs(find, arm, awkward_names, typeset):
    text, _ = typeset("pdflatex", "", latex.render(find([arm(name) for name in [*awkward_names[:3], "β2 größer"]])))
    assert "%&#\\<script>alert(1)</script>" in text


def test_ordinary_tables_fit_the_page(find, arm, typeset):
    findings = find([arm("4 heads"), arm("16 heads", 0.01), arm("sinusoidal", -0.3)])
    text, log = typeset("pdflatex", "", latex.render(findings))
    assert "Overfull" not in log
    assert "sinusoidalworse−" in text


def test_figures_embed_their_fonts_and_keep_text_as_text(awkward, awkward_names, program, pdf_text):
    for picture in awkward.pictures:
        fonts = subprocess.run([program("pdffonts"), picture.pdf], capture_output=True, text=True, check=True).stdout
        assert all(re.search(r"TrueType +\S+ +yes", line) for line in fonts.splitlines()[2:])
        assert "LastResort" not in fonts
        text = pdf_text(picture.pdf)
        assert all(squeezed(name) in text for name in awkward_names)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_is_self_contained_and_fits_the_screen(awkward, awkward_names, program, width):
    from playwright.sync_api import sync_playwright

    chromium, requests, complaints = program("chromium"), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        # The page's own policy would block a request or a script, and say so here.
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(awkward.page.as_uri())
        for summary in page.locator("details:not([open]) > summary").element_handles():
            summary.click()
        assert [url for url in requests if not url.startswith("data:")] == [awkward.page.as_uri()]
        assert not complaints
        assert page.locator("script").count() == 0
        assert page.inner_text("h1") == awkward.findings.study.question
        assert page.locator("table").first.locator("tbody th").all_inner_texts() == awkward_names
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == len(awkward.pictures)
        browser.close()
