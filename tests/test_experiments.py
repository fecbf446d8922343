"""The shipped study files."""

import json

import pytest
import torch

from headcount.assembly import build_model
from headcount.study.plan import compose_arm, make_plan
from headcount.study.spec import read_study, shipped_studies

GENERATED = ["data=reverse", "data.train_pairs=400", "data.val_pairs=4", "data.test_pairs=4"]


def configs_of(name):
    study = read_study(name)
    return {arm: compose_arm(study, arm, study.choose[0])[0] for arm in study.arms}


@pytest.mark.parametrize("name", shipped_studies())
def test_every_arm_can_be_built_and_is_a_run_of_its_own(name):
    study = read_study(name).narrowed(GENERATED, None, "1")
    assert len({job.path for job in make_plan(study).jobs}) == len(study.arms) * len(study.choose)


def test_studies_share_their_baseline():
    names = "heads", "head_size", "head_sites", "positions", "embeddings", "regularisation", "mixers"
    studies = map(read_study, names)
    assert len({json.dumps(compose_arm(study, study.baseline, [])[0], sort_keys=True) for study in studies}) == 1


def test_table_3_has_the_papers_sizes_and_training():
    rows = configs_of("paper_table3")
    millions = {"base": 65, "d_k 16": 58, "d_k 32": 60, "2 layers": 36, "4 layers": 50, "8 layers": 80, "big": 213}
    millions |= {"width 256": 28, "width 1024": 168, "d_ff 1024": 53, "d_ff 4096": 90, "1 head": 65, "32 heads": 65}
    for row, published in millions.items():
        with torch.device("meta"):
            count = sum(weight.numel() for weight in build_model(rows[row], 37_000).parameters())
        # The paper rounds, and gives its vocabulary only roughly.
        assert count / 1e6 == pytest.approx(published, rel=0.07), row
    for row, config in rows.items():
        steps, dropout = (300_000, 0.3) if row == "big" else (100_000, 0.1)
        assert (config["trainer"]["max_steps"], config["averaging"]["checkpoints"]) == (steps, 1)
        assert config["model"]["dropout"] == dropout or row.startswith("dropout")
        assert config["optimizer"]["lr"] == pytest.approx((config["model"]["d_model"] * 4000) ** -0.5)
        assert config["schedule"]["warmup"] in (4000, 4000 / steps)
    assert rows["d_k 16"]["model"]["cross"]["d_v"] == 64
