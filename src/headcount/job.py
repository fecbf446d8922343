"""Everything a worker needs for one run, fixed before the first run of a study starts."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headcount.runs import RunFolder
from headcount.storage import read_json


@dataclass
class Request:
    """One evaluation of a run."""

    key: str
    corpus: str  # the prepared corpus that holds the set
    set: str
    search: dict[str, Any]


@dataclass
class Job:
    path: str
    config: dict[str, Any]
    corpus: str
    code: str
    study: str
    arm: str
    parameters: int
    flops_per_token: float
    evaluations: list[Request]
    outside_code: dict[str, str] = field(default_factory=dict)  # the user's own modules, by relative path
    retrain: bool = False  # if the stored run is from other code
    threads: int = 1  # for each rank, unless the config or an earlier attempt says otherwise

    @property
    def run(self) -> RunFolder:
        return RunFolder(Path(self.path))

    @property
    def title(self) -> str:
        return f"{self.arm}, seed {self.config['seed']}"

    @property
    def ranks(self) -> int:
        return self.config["trainer"]["devices"] * self.config["trainer"]["num_nodes"]

    def is_stale(self) -> bool:
        """Whether the folder holds training that other code did."""
        run = self.run
        trained = run.weights.exists() or run.checkpoint.exists() or run.state()["status"] == "diverged"
        return trained and read_json(run.config)["code"] != self.code

    def missing_evaluations(self) -> list[Request]:
        return [request for request in self.evaluations if not self.run.scores(request.key).exists()]

    def is_settled(self) -> bool:
        """Whether a worker would have nothing to add."""
        if self.retrain and self.is_stale():
            return False
        status = self.run.state()["status"]
        done = status == "done" and self.run.weights.exists() and not self.missing_evaluations()
        # A trial of a W&B sweep must report its metrics, even if it is already trained.
        return status == "diverged" or (done and "WANDB_SWEEP_ID" not in os.environ)
