"""What reaches W&B: read back from its offline files, and from a stand-in for its server on loopback."""

import gzip
import json
import os
import re
import struct
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from headcount.locations import EXPERIMENTS
from headcount.runs import RunFolder
from headcount.tracking import STEP, log_rows

slow = pytest.mark.slow
KEY = "0" * 40
BLOCK = 32 * 1024


def read_offline(folder):
    """The run that a `.wandb` file holds: a header, then protobuf records cut into pieces that fit blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("*.wandb")
    content, at, piece, run = file.read_bytes(), 7, b"", {"history": []}

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    while at + 7 <= len(content):
        if BLOCK - at % BLOCK < 7:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        piece, at = piece + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last piece
            record, piece = Record.FromString(piece), b""
            if record.HasField("run"):
                run |= {"run": record.run, "config": values(record.run.config.update)}
            elif record.HasField("history"):
                run["history"].append(values(record.history.item))
            elif record.HasField("exit"):
                run["exit"] = record.exit.exit_code
    return run


def offline_copy(run):
    (folder,) = run.path.glob("wandb/offline-run-*")
    return read_offline(folder)


def runs_in(folder):
    return [RunFolder(file.parent) for file in folder.glob("runs/*/config.json")]


def assert_mirrors(rows, run):
    losses = [(row[STEP], row["train/loss"]) for row in rows if "train/loss" in row]
    assert losses == [(row["step"], row["train/loss"]) for row in run.read_history()] != []
    result, last = json.loads(run.result.read_bytes()), {key: value for row in rows for key, value in row.items()}
    for name in ("val", "test"):
        for metric in ("bleu", "chrf", "perplexity"):
            assert last[f"{name}/{metric}"] == result[name][metric]


class Service(ThreadingHTTPServer):
    """As much of W&B's server as a run and an agent need. `manner` is accept, refuse, hang or falter."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.manner, self.closing, self.requests = "accept", threading.Event(), 0
        self.runs, self.history, self.exits = defaultdict(dict), defaultdict(list), {}
        self.sweep, self.trials = {}, []
        self.env = {"WANDB_BASE_URL": f"http://127.0.0.1:{self.server_port}", "WANDB_API_KEY": KEY}

    def answer(self, query, variables):
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.runs[name] |= {key: value for key, value in variables.items() if value is not None}
            project = {"id": "p", "name": self.runs[name].get("project"), "entity": {"id": "e", "name": "team"}}
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}, "inserted": True}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            idle = not json.loads(variables["runState"])
            commands = [self.trials.pop(0)] if idle and self.trials else []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "sweep(" in query:
            sweep = {"id": "s", "name": "s", "state": "RUNNING", "config": yaml.safe_dump(self.sweep)}
            return {"project": {"sweep": {**sweep, "runs": {"edges": []}}}}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}}
        return None if query.lstrip().startswith("mutation") else {"project": None}

    def handle_error(self, *_):
        pass  # a client that gave up waiting


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests += 1
        streamed = re.search(r"/([^/]+)/file_stream", self.path)
        if service.manner == "hang":
            service.closing.wait()
        if service.manner in ("refuse", "hang") or (service.manner == "falter" and streamed):
            return self.send_error(500)
        request, reply = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body), {}
        if streamed:
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            service.history[streamed[1]] += map(json.loads, lines)
            if request.get("complete"):
                service.exits[streamed[1]] = request["exitcode"]
        else:
            data = service.answer(request["query"], request.get("variables") or {})
            reply = {"data": data} if data else {"errors": [{"message": "files and artifacts are not stored here"}]}
        content = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_long_curve_is_thinned_but_keeps_its_validations():
    class Logger(list):
        def log_metrics(self, metrics, step):
            self.append(step)

    rows = [{"step": step, "tokens": step, "seconds": 1.0} for step in range(1, 100_001)]
    rows[776]["val/perplexity"] = 3.0
    log_rows(logger := Logger(), rows, len(rows))
    assert logger == sorted([777, *range(100, 100_001, 100)])


@slow
def test_a_multirun_on_two_ranks_gives_one_wandb_run_for_each_config(headcount, quick, tmp_path):
    done = headcount("train", "-m", *quick, "trainer.devices=2", "optimizer.lr=0.01,0.02,1e30", code=1)
    assert "wandb sync runs/" in done.stderr and "wandb:" not in done.stderr
    seen = {}
    for run in runs_in(tmp_path):
        copy, record = offline_copy(run), json.loads(run.config.read_bytes())
        assert {key: copy["config"][key] for key in record["config"]} == record["config"]
        assert (copy["run"].run_id, copy["run"].project) == (record["wandb_id"], "headcount")
        assert copy["run"].display_name == f"{copy['config']['arm']}, seed 1"
        seen[record["config"]["optimizer"]["lr"]] = copy["exit"], run.state()["status"], copy["run"].run_group
        if copy["exit"] == 0:
            (samples,) = run.path.glob("wandb/*/files/media/table/samples*")
            assert len(json.loads(samples.read_bytes())["data"]) == 12
            assert_mirrors(copy["history"], run)
        assert all(re.match(r"Step|Done|Diverged|.* Training from", line) for line in run.log.read_text().splitlines())
    (study,) = tmp_path.glob("runs/studies/*")
    assert seen == {0.01: (0, "done", study.name), 0.02: (0, "done", study.name), 1e30: (1, "diverged", study.name)}
    assert "report/answer" in offline_copy(RunFolder(study))["history"][0]


@slow
def test_with_a_key_the_run_is_online_and_callbacks_can_log(headcount, quick, tmp_path, service):
    (tmp_path / "mine.py").write_text(
        "import lightning as L\n"
        "class Extra(L.Callback):\n"
        "    def on_train_end(self, trainer, module):\n"
        "        trainer.logger.log_metrics({'mine': 7, 'name': trainer.logger.experiment.id}, 12)\n"
        "        trainer.logger.experiment.summary['note'] = 1\n"
    )
    settings = ["wandb.project=mine", "wandb.entity=team", "+callbacks.extra._target_=mine.Extra"]
    done = headcount("train", *quick, *settings, env=service.env)
    (run,) = runs_in(tmp_path)
    name = json.loads(run.config.read_bytes())["wandb_id"]
    assert (service.runs[name]["project"], service.runs[name]["entity"]) == ("mine", "team")
    assert json.loads(service.runs[name]["config"])["model"]["value"]["d_model"] == 32
    assert_mirrors(service.history[name], run)
    assert [row["name"] for row in service.history[name] if row.get("mine") == 7] == [name]
    assert service.exits == {name: 0}
    assert "W&B" not in done.stderr + run.log.read_text() and "wandb" not in run.log.read_text()


@slow
@pytest.mark.parametrize("manner", ["refuse", "hang", "falter"])
def test_a_failing_service_neither_stalls_training_nor_loses_rows(headcount, quick, tmp_path, service, manner):
    # Training must not wait for W&B's answer: it ends here while the connection is still being tried.
    (tmp_path / "mine.py").write_text(
        "import lightning as L\n"
        "class Watch(L.Callback):\n"
        "    def on_train_end(self, trainer, module):\n"
        "        print('W&B has started:', trainer.logger.experiment._started.is_set())\n"
    )
    service.manner = manner
    patience = {"WANDB_INIT_TIMEOUT": "20" if manner == "hang" else "5", "WANDB_FINISH_TIMEOUT": "3"}
    done = headcount("train", *quick, "+callbacks.watch._target_=mine.Watch", env=service.env | patience)
    (run,) = runs_in(tmp_path)
    assert service.requests and "wandb sync" in done.stderr
    assert manner != "hang" or "W&B has started: False" in run.log.read_text()
    assert ("kept for `wandb sync`" if manner == "falter" else "logged offline") in run.log.read_text()
    assert "wandb:" not in run.log.read_text() and "Traceback" not in run.log.read_text()
    assert_mirrors(offline_copy(run)["history"], run)


@slow
@pytest.mark.parametrize(
    ("setting", "mode", "copies"), [("auto", "offline", 1), ("offline", "online", 1), ("auto", "disabled", 0)]
)
def test_a_key_is_not_used_against_the_users_wish(headcount, quick, tmp_path, service, setting, mode, copies):
    env = service.env | {"WANDB_MODE": mode, "WANDB_PROJECT": "theirs"}
    headcount("train", *quick, f"wandb.mode={setting}", env=env)
    assert service.requests == 0
    assert [read_offline(folder)["run"].project for folder in tmp_path.glob("runs/*/wandb/*run-*")] == [
        "theirs"
    ] * copies


@slow
def test_a_real_agent_runs_the_sweep_file_and_a_trained_trial_reports_again(quick, tmp_path, service):
    service.sweep = yaml.safe_load((EXPERIMENTS / "sweeps/recipe.yaml").read_bytes())
    service.sweep["command"][-1:-1] = quick
    values = {key: space.get("min") or space["values"][0] for key, space in service.sweep["parameters"].items()}
    arguments = {key: {"value": value} for key, value in values.items()}
    service.trials = [{"type": "run", "run_id": name, "program": "", "args": arguments} for name in ("first", "second")]
    programs = Path(sys.executable).parent
    agent = subprocess.run(
        [programs / "wandb", "agent", "--count", "2", "team/search/s"],
        cwd=tmp_path,
        env=os.environ | service.env | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert service.exits == {"first": 0, "second": 0}, agent.stderr
    (run,) = runs_in(tmp_path)
    config = json.loads(run.config.read_bytes())["config"]
    assert (config["optimizer"]["lr"], config["norm"]) == (values["optimizer.lr"], {"_option_": "norm/pre"})
    assert run.log.read_text().count("Training from") == 1 and "wandb" not in run.log.read_text()
    for name in service.exits:
        assert (service.runs[name]["project"], service.runs[name]["sweep"]) == ("search", "s")
        assert json.loads(service.runs[name]["config"])["optimizer.lr"]["value"] == values["optimizer.lr"]
        assert any(service.sweep["metric"]["name"] in row for row in service.history[name])
        assert_mirrors(service.history[name], run)
