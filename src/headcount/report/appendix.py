"""What someone needs to repeat the study."""

import json
from collections.abc import Iterable
from typing import Any

import yaml

from headcount.report.confounds import hardware
from headcount.report.findings import Findings
from headcount.report.records import Arm
from headcount.report.tables import Table
from headcount.report.wording import ABSENT


def _distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))


def _as_yaml(value: Any) -> str:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False, width=100).rstrip()


def facts(findings: Findings) -> dict[str, list[str]]:
    """Each heading with its values: one, unless the runs differ."""
    done = [run for arm in findings.study.arms for run in arm.done]
    found = {
        "Command": [findings.study.command],
        "Hardware": _distinct(map(hardware, done)),
        "Versions": _distinct(
            ", ".join(f"{name} {version}" for name, version in run.result["versions"].items()) for run in done
        ),
    }
    for board in findings.boards:
        scores = [evaluation.scores for entry in board.scored for evaluation in entry.evaluations]
        found[f"Scored on {board.title}"] = _distinct(
            text
            for each in scores
            for text in (
                f"{each['sentences']:,} sentences, hash {each['set_hash']}",
                f"sacreBLEU {each['signature']}",
                f"tokenizer {each['tokenizer_hash']}",
                f"search {json.dumps(each['search'], ensure_ascii=False)}",
            )
        )
    return {heading: values for heading, values in found.items() if values}


def configs(findings: Findings) -> dict[str, str]:
    """As YAML, by arm. Seeds differ only in `seed`, so the first stands for all."""
    return {arm.name: _as_yaml(described) for arm in findings.study.arms if (described := _describe(arm))}


def _describe(arm: Arm) -> dict[str, Any] | None:
    setup = next((run.setup for run in arm.runs if run.setup), None)
    return setup and {"overrides": arm.overrides, "config": setup["config"], "data": setup["data"]}


def runs(findings: Findings) -> Table:
    rows = [
        [
            arm.name,
            str(run.seed),
            run.id,
            run.setup["code"] if run.setup else ABSENT,
            run.status + ", reused" * run.reused + (f": {run.cause}" if run.cause else ""),
        ]
        for arm in findings.study.arms
        for run in arm.runs
    ]
    return Table("Runs", ["Arm", "Seed", "Run", "Code", "Status"], rows)
