import pytest
from lightning.pytorch.loggers.logger import DummyLogger

from headcount.data.corpus import Corpus
from headcount.study.plan import make_plan
from headcount.study.spec import from_command_line
from headcount.training import fit as fitting


@pytest.fixture
def fit(quick, tmp_path, monkeypatch):
    """Trains in this process with one extra callback, and gives the run's folder."""

    def train(callback, *overrides):
        (job,) = make_plan(from_command_line([*quick, f"out={tmp_path}", *overrides], multirun=False)).jobs
        job.run.path.mkdir(parents=True)
        monkeypatch.setattr(fitting, "user_callbacks", lambda _: [callback])
        fitting.fit(job.run, job.config, Corpus.open(job.corpus), DummyLogger())
        return job.run

    return train
