"""However a run is stopped, the same command ends where an unbroken run does."""

import signal

import pytest
import torch

pytestmark = pytest.mark.slow

# Over three epochs, with dropout, averaging and validations at steps 10, 20 and 30.
TRAIN = ["train", "trainer.max_steps=30", "trainer.validations=3", "model.dropout=0.2", "averaging.checkpoints=4"]
TRAIN += ["averaging.interval=0.2", "batch_tokens=220"]
EVERY_STEP = "trainer.checkpoint_seconds=0"


def record_of(run):
    history = [{key: value for key, value in row.items() if key != "seconds"} for row in run.read_history()]
    assert [row["step"] for row in history] == list(range(1, 31))
    assert [row["step"] for row in history if "val/perplexity" in row] == [10, 20, 30]
    assert run.state() == {"status": "done"}
    assert not run.checkpoint.exists() and not list(run.path.glob(".*.partial"))
    return run.weights.read_bytes(), history


def saved_step(run):
    return torch.load(run.checkpoint, weights_only=True)["global_step"]


@pytest.fixture(scope="module")
def unbroken(shared_lab):
    shared_lab.run(*TRAIN)
    return record_of(shared_lab.of_seed(1))


def test_sigkill_in_an_epoch_a_validation_a_checkpoint_and_at_the_end(lab, unbroken):
    for fault, step in [("kill update 5", 4), ("kill validation 10", 9), ("kill_in_checkpoint update 21", 20)]:
        assert "interrupted: killed by SIGKILL" in lab.run(*TRAIN, EVERY_STEP, faults=fault, code=1)
        run = lab.of_seed(1)
        assert saved_step(run) == step
        assert run.state()["status"] == "interrupted"
    assert list(run.path.glob(".checkpoint.pt.*.partial"))
    lab.run(*TRAIN, faults="kill end 30", code=1)
    assert len(run.read_history()) == 30 and saved_step(run) == 20
    lab.run(*TRAIN)
    assert lab.starts(run) == [0, 4, 9, 20, 20]
    assert record_of(run) == unbroken


def test_signals_before_during_and_just_after_training(lab, unbroken):
    lab.env["WANDB_MODE"] = "offline"  # its service is a process too
    assert "stopped by a signal after step 0" in lab.run(*TRAIN, faults="terminate start 0", code=1)
    run = lab.of_seed(1)
    assert not run.checkpoint.exists()

    output = lab.run(*TRAIN, faults="ctrl_c update 7", code=130)
    assert "The same command carries on" in output
    assert saved_step(run) == 7
    assert lab.processes() == []
    assert "step 7/30; stopped by a signal after step 7" in lab.run("status")

    run.history.write_bytes(run.history.read_bytes()[:150])  # as after a power cut
    assert "while decoding" in lab.run(*TRAIN, faults="terminate end 30", code=1)
    assert run.weights.exists() and not run.result.exists()
    lab.run(*TRAIN)
    assert lab.starts(run) == [0, 0, 7]
    assert record_of(run) == unbroken
    assert "Traceback" not in run.log.read_text()


def test_the_workers_of_a_killed_launcher_save_and_leave(lab, unbroken):
    lab.run(*TRAIN, faults="kill_launcher update 10", code=-signal.SIGKILL)
    lab.run(*TRAIN)
    assert lab.processes() == []
    assert lab.starts(lab.of_seed(1)) == [0, 10]
    assert record_of(lab.of_seed(1)) == unbroken


def test_a_full_disk_is_named_and_the_last_checkpoint_survives(lab, unbroken):
    assert "is full; free some space" in lab.run(*TRAIN, EVERY_STEP, faults="fill_disk update 15", code=1)
    run = lab.of_seed(1)
    assert saved_step(run) == 14

    good = run.checkpoint.read_bytes()
    run.checkpoint.write_bytes(good[: len(good) // 2])
    assert "checkpoint.pt is damaged" in lab.run(*TRAIN, code=1)
    run.checkpoint.write_bytes(good)
    lab.run(*TRAIN)
    assert lab.starts(run) == [0, 14]
    assert record_of(run) == unbroken


def test_two_ranks_stop_together_and_continue_exactly(lab):
    train = [*TRAIN, "trainer.devices=2"]
    lab.run(*train)
    run = lab.of_seed(1)
    expected = record_of(run)
    (lab.folder / "runs").rename(lab.folder / "unbroken")
    for fault, cause, step in [
        ("terminate update 4 rank=1", "interrupted: stopped by a signal after step 4", 4),
        ("terminate validation 10 rank=0", "interrupted: stopped by a signal after step 10", 10),
        ("kill update 13 rank=1", "interrupted: killed by SIGKILL", 10),
        ("fail update 13 rank=1", "failed: ValueError: the [bold]callback[/bold] broke", 10),
    ]:
        assert cause in lab.run(*train, faults=fault, code=1)
        assert "{status}: {cause}".format(**run.state()).startswith(cause)
        assert saved_step(run) == step
        assert lab.processes() == []
    lab.run(*train)
    assert record_of(run) == expected


def test_a_second_ctrl_c_ends_a_worker_that_hangs(lab):
    process = lab.start(*TRAIN, faults="hang update 2")
    lab.wait_for("hanging")
    lab.wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    assert "Stopping at once" in lab.finish(process, 130)
    assert lab.processes() == []
