import re
import shlex
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


@pytest.mark.slow
def test_the_tutorials_files_and_commands_end_in_a_latex_table(headcount, tmp_path):
    text = TUTORIAL.read_text("utf-8")
    (tmp_path / "data").mkdir()
    for name, content in re.findall(r"as `(\S+)`:\n\n```yaml\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    (tmp_path / "phrases.csv").write_text("english,german\n" + "".join(f"Room {n}.,Raum {n}.\n" for n in range(200)))
    for line in re.findall(r"```sh\n(.*)\n```", text):
        program, *arguments = shlex.split(line)
        output = (tmp_path / arguments[0]).read_text() if program == "cat" else headcount(*arguments).stdout
        if program == "cat":
            assert "\\toprule" in output
            assert "4 heads" in output
    assert output.splitlines()[-1] == "6 done"
