import json
import pickle
import subprocess
import sys

import pytest

SCRIPT = """
import pickle, sys, wandb
from headcount.report.mirror import log_report
with wandb.init(mode="offline", dir=sys.argv[1]) as run:
    log_report(pickle.loads(sys.stdin.buffer.read()), run)
"""


@pytest.mark.slow
def test_tables_and_figures_reach_an_offline_run(awkward, awkward_names, tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], input=pickle.dumps(awkward), check=True)
    (media,) = tmp_path.glob("wandb/offline-run-*/files/media")
    scores, summary = (
        json.loads(next(media.rglob(f"{name}_*.table.json")).read_bytes()) for name in ("scores", "summary")
    )
    assert [row[0] for row in scores["data"]] == awkward_names
    expected = json.loads((awkward.folder / "report.json").read_bytes())["summary"]
    assert [dict(zip(summary["columns"], row, strict=True)) for row in summary["data"]] == expected
    assert {path.read_bytes() for path in media.rglob("*.png")} == {each.png.read_bytes() for each in awkward.pictures}
