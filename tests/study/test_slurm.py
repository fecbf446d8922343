"""Against a real Slurm cluster of one node, which these tests start on loopback and end."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from headcount.errors import UserError
from headcount.study import slurm
from headcount.study.plan import make_plan
from headcount.study.spec import from_command_line

slow = pytest.mark.slow
PATH = f"{os.environ['PATH']}:/usr/sbin"
CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2
PartitionName=closed Nodes=ALL State=DOWN
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def wait_until(condition, otherwise):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, otherwise()
        time.sleep(0.2)


@pytest.fixture(scope="module")
def cluster():
    if missing := [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=PATH)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not installed")
    if os.geteuid():
        pytest.skip("Slurm's daemons need root")
    with ExitStack() as stack:
        # A short path, for the sake of the sockets in it.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        home.chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
            ports = [each.getsockname()[1] for each in (one, two)]
        (home / "slurm.conf").write_text(CONF.format(host=socket.gethostname().partition(".")[0], **locals()))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(64))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        log = stack.enter_context((home / "daemons.log").open("wb"))

        def start(name, *options):
            daemon = subprocess.Popen([shutil.which(name, path=PATH), *options], stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = (f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, (home / "daemons.log").read_text)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: "idle" in ask("sinfo", "--noheader", "--format=%T"), (home / "daemons.log").read_text)
        yield


@pytest.fixture
def queue(cluster, lab):
    """The ids of the jobs that have not ended."""

    def ids():
        return sorted(ask("squeue", "--noheader", "--format=%i"))

    yield ids
    ask("scancel", "--user=root")
    lab.close()
    wait_until(lambda: not ids(), ids)


SLURM = ["launcher=slurm", "model.dropout=0.2"]


@slow
def test_a_study_runs_and_a_repeated_command_submits_nothing_twice(lab, queue):
    (lab.folder / "mine.yaml").write_text("seeds: [1, 2, 3]\narms: {only: []}")
    study = ["study", "mine.yaml", SLURM, "launcher.slurm.partition=closed"]
    first = lab.start(*study, faults="fail update 2 seed=2")
    lab.wait_until(lambda: first.output().count("submitted as job") == 3 or first.poll() is not None)
    first.send_signal(signal.SIGINT)
    ids = queue()
    assert f"scancel {' '.join(ids)}" in lab.finish(first, 130)

    second = lab.start(*study)
    lab.wait_until(lambda: second.output().count("already in the queue") == 3 or second.poll() is not None)
    assert queue() == ids
    ask("scancel", ids[2])
    ask("scontrol", "update", "PartitionName=closed", "State=UP")
    output = lab.finish(second, 1)
    assert "seed 1: done" in output and "seed 2: failed: ValueError" in output
    assert f"seed 3: failed: Slurm job {ids[2]} was cancelled" in output

    assert lab.run(*study).count("submitted as job") == 2
    assert [lab.starts(lab.of_seed(seed)) for seed in (1, 2, 3)] == [[0], [0, 0], [0]]
    assert list((lab.folder / "runs/studies/mine").rglob("*.html"))
    assert "Slurm refused" in lab.run("train", SLURM, "seed=4", "launcher.slurm.partition=absent", code=2)


@slow
def test_two_ranks_carry_on_after_the_time_limit_a_preemption_and_a_requeue(lab, queue):
    train = ["train", "model.dropout=0.2", "trainer.devices=2"]
    lab.run(*train, "out=unbroken")
    lab.env["WANDB_MODE"] = "offline"
    process = lab.start(*train, SLURM, faults="; ".join(f"hold update {step} rank=0" for step in (3, 6, 9)))
    lab.wait_for("held-1-3")
    (job,) = queue()
    ask("scancel", "--signal=USR2", job)  # what Slurm sends ahead of the time limit
    lab.wait_for("held-1-6")
    ask("sbatch", "--partition=urgent", "--ntasks=2", "--output=/dev/null", "--wrap=true")
    lab.wait_for("held-1-9")
    ask("scontrol", "requeue", job)
    assert lab.finish(process).count("submitted as job") == 1

    (run,) = lab.runs()
    assert lab.starts(run) == [0, 3, 6, 9]
    assert [row["step"] for row in run.read_history()] == list(range(1, 13))
    assert run.weights.read_bytes() == (lab.folder / "unbroken" / run.path.name / run.weights.name).read_bytes()
    names = [folder.name.rpartition("-")[2] for folder in run.path.glob("wandb/offline-run-*")]
    assert names == [json.loads(run.config.read_bytes())["wandb_id"]] * 4


@slow
def test_a_cancelled_job_saves_and_is_not_requeued_nor_one_that_gets_nowhere(lab, queue):
    process = lab.start("train", SLURM, faults="hold start 0")
    lab.wait_for("held-1-0")
    ask("scancel", "--signal=USR2", *queue())
    assert "the time limit came before any progress" in lab.finish(process, 1)

    process = lab.start("train", SLURM, faults="hold update 5")
    lab.wait_for("held-1-5")
    ask("scancel", *queue())
    assert "interrupted: stopped by a signal after step 5" in lab.finish(process, 1)
    assert queue() == [] and lab.runs()[0].checkpoint.exists()


@pytest.fixture
def parameters(quick, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)  # nothing is submitted

    def of(*overrides):
        settings = [*quick, "trainer.accelerator=auto", "trainer.threads=null", "launcher=slurm", *overrides]
        (job,) = make_plan(from_command_line(settings, multirun=False)).jobs
        return job, slurm.executor_for(job).parameters

    return of


def test_a_job_asks_for_a_task_and_a_gpu_for_each_rank(parameters):
    job, asked = parameters("trainer.devices=4", "trainer.num_nodes=2", "trainer.accelerator=cuda")
    assert (asked["nodes"], asked["ntasks_per_node"], asked["gpus_per_node"]) == (2, 4, 4)
    job, asked = parameters("launcher.slurm.gres=gpu:a100:1")
    assert job.config["trainer"]["accelerator"] == "cuda" and "gpus_per_node" not in asked
    job, asked = parameters("launcher.slurm.cpus_per_task=3")
    assert (job.config["trainer"]["accelerator"], job.threads) == ("cpu", 3) and "gpus_per_node" not in asked


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+launcher.slurm.nodes=2", "use trainer.num_nodes"),
        ("+launcher.slurm.partiton=a", "submitit has no partiton"),
        ("+launcher.slurm.setup=module", "must be of type list"),
    ],
)
def test_a_wrong_parameter_is_refused_in_one_line(parameters, override, message):
    with pytest.raises(UserError, match=message):
        parameters(override)
