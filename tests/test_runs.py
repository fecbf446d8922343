import pytest

from headcount.cli.main import dispatch
from headcount.errors import UserError
from headcount.runs import RunFolder
from headcount.storage import atomic


def test_a_run_is_running_only_while_its_lock_is_held(tmp_path):
    run = RunFolder(tmp_path)
    assert run.state() == {"status": "missing"} and not list(tmp_path.iterdir())
    with run.try_lock():
        run.set_status("running", step=3, steps=9)
        assert run.state()["status"] == "running" and run.try_lock() is None
    with run.idle() as idle:  # one reader does not look like a worker to another
        assert idle and run.state()["status"] == "interrupted"


def test_the_first_cause_stands_and_keeps_the_step(tmp_path, capsys):
    run = RunFolder(tmp_path)
    run.log.touch()
    run.set_status("running", step=3, steps=9)
    run.end("failed", "out of memory")
    run.end("failed", "its peer has gone")
    dispatch(["status", str(tmp_path)])
    line, total = capsys.readouterr().out.splitlines()
    assert line.startswith("failed") and "step 3/9; out of memory; log: " in line and total == "1 failed"


def test_a_row_that_a_crash_cut_short_is_dropped_but_other_damage_is_named(tmp_path):
    run = RunFolder(tmp_path)
    run.history.write_text('{"step": 1}\n{"ste')
    assert run.read_history() == [{"step": 1}]
    run.history.write_text('{"ste\n{"step": 2}\n')
    with pytest.raises(UserError, match=r"history\.jsonl is damaged"):
        run.read_history()


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"old")
    with pytest.raises(OSError, match="full"), atomic(file) as partial:
        partial.write(b"new")
        raise OSError("full")
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == b"old"
