import os
import subprocess
import sys

import pytest

QUICK = [
    "data=reverse",
    "data.train_pairs=400",
    "data.val_pairs=12",
    "data.test_pairs=12",
    "data.min_length=2",
    "data.max_length=6",
    "data.words=8",
    "model=micro",
    "model.layers=1",
    "model.d_model=32",
    "model.d_ff=32",
    "batch_tokens=256",
    "trainer.max_steps=12",
    "trainer.validations=2",
    "trainer.accelerator=cpu",
    "trainer.threads=1",
    "search.max_extra=4",
]


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's corpora, cache, Hub settings or W&B account, and W&B's address is a closed local port."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "HEADCOUNT_", "HF_"))]:
            patch.delenv(name)
        for name in ("HEADCOUNT_DATA", "HEADCOUNT_CACHE", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session")
def quick():
    """Overrides for a run that trains in well under a second."""
    return list(QUICK)


def run_command(folder, *arguments, code=0, env=None, **options):
    done = subprocess.run(
        [sys.executable, "-m", "headcount", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        **{"encoding": "utf-8", "timeout": 600, **options},
    )
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


@pytest.fixture
def headcount(tmp_path):
    """Runs the real command in `tmp_path` and checks its exit `code` (None: any)."""
    return lambda *arguments, **options: run_command(tmp_path, *arguments, **options)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, isolated):
    """A finished run that has mostly learnt to reverse. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("trained")
    settings = [
        "trainer.max_steps=150",
        "model.dropout=0",
        "optimizer.lr=0.02",
        "data.val_pairs=100",
        "data.test_pairs=200",
    ]
    run_command(folder, "train", *QUICK, *settings)
    (result,) = folder.glob("runs/*/result.json")
    return result.parent
