"""Everything a worker needs for one run, fixed before the first run of a study starts."""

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

    def is_done(self) -> bool:
        finished = self.run.result.exists() and self.run.weights.exists() and not self.run.status.exists()
        return finished and not self.missing_evaluations() and not (self.retrain and self.is_stale())
