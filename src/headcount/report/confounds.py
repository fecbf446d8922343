"""What else differs between the arms, and what is missing, that a reader must know before trusting the table."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from headcount.report.boards import Board
from headcount.report.measures import BLEU, PERPLEXITY
from headcount.report.records import VALIDATION, Run, Study
from headcount.report.wording import amount, count, names, series

# Smaller spreads come from batch boundaries or a few bias vectors.
NOTABLE_SPREAD = 1.01


def confounds(study: Study, boards: list[Board]) -> list[str]:
    return [*_unfinished(study), *_costs(study), *_provenance(study), *_scoring(boards)]


def hardware(run: Run) -> str:
    used = run.result["hardware"]
    return f"{used['devices']} × {used['device']}, {count(used['threads'], 'thread')}, {used['precision']}"


def _unfinished(study: Study) -> Iterator[str]:
    # Arms in the same state share a line, or a study that has just begun would fill the screen.
    arms_by_state = defaultdict(list)
    for arm in study.arms:
        seeds = defaultdict(list)
        for run in arm.runs:
            if run.status != "done":
                seeds[run.status + (f" ({run.cause})" if run.cause else "")].append(str(run.seed))
        if not arm.runs:
            arms_by_state["no runs until the settings are chosen on validation data"].append(arm.name)
        elif seeds:
            word = "converged" if {run.status for run in arm.runs} <= {"done", "diverged"} else "finished"
            details = [f"seed{'s' * (len(each) > 1)} {series(each)} {state}" for state, each in seeds.items()]
            arms_by_state[f"{len(arm.done)} of {len(arm.runs)} {word}; {'; '.join(details)}"].append(arm.name)
    yield from (f"{names(arms)}: {state}." for state, arms in arms_by_state.items())
    if flattered := [arm.name for arm in study.arms if arm.done and any(run.status == "diverged" for run in arm.runs)]:
        yield f"Means leave out diverged seeds, which flatters {names(flattered)}."


def _costs(study: Study) -> Iterator[str]:
    for key, label in (("parameters", "parameters"), ("train_tokens", "training tokens")):
        values = sorted((arm.costs[key], arm.name) for arm in study.arms if arm.done)
        if values and values[-1][0] > NOTABLE_SPREAD * values[0][0]:
            low, high = (f"{amount(value)} for {names([name])}" for value, name in (values[0], values[-1]))
            yield f"Arms differ in {label}, from {low} to {high}."


def _provenance(study: Study) -> Iterator[str]:
    if found := _variety(study, hardware):
        yield f"Runs differ in hardware, so their speeds are not comparable: {found}."
    for module in dict.fromkeys(name for arm in study.arms for run in arm.done for name in _modules(run)):
        if found := _variety(study, partial(_version, module)):
            yield f"Runs were trained by different versions of {module}: {found}."
    if reused := [(arm.name, run) for arm in study.arms for run in arm.runs if run.reused]:
        arms = names(list(dict.fromkeys(name for name, _ in reused)))
        runs = count(len({run.id for _, run in reused}), "run")
        yield f"Reused although the training code has changed: {runs} of {arms}."
    if len({run.setup["data"]["fingerprint"] for arm in study.arms for run in arm.done}) > 1:
        yield "Runs differ in their training data, validation data or tokenizer; the appendix has counts and hashes."


def _modules(run: Run) -> dict[str, str]:
    return run.setup.get("code_by_module", {"headcount": run.setup["code"]})


def _version(module: str, run: Run) -> str | None:
    return _modules(run).get(module)


def _variety(study: Study, describe: Callable[[Run], str | None]) -> str:
    """Which arms have which description, if there is more than one."""
    arms: dict[str, dict[str, None]] = defaultdict(dict)
    for arm in study.arms:
        for run in arm.done:
            if text := describe(run):
                arms[text][arm.name] = None
    return "; ".join(f"{text} for {names(list(each))}" for text, each in arms.items()) if len(arms) > 1 else ""


def _scoring(boards: list[Board]) -> Iterator[str]:
    main = boards[0]
    if not main.scored:
        return
    for board in boards[1:]:
        apart = [entry.arm.name for entry in board.scored if not main.entry(entry.arm) or board.set == main.set]
        if apart and (board.set != VALIDATION or main.set == VALIDATION):
            yield (
                f"Scored on another test set or with another protocol than {main.title}, "
                f"and so listed apart under {board.title}: {names(apart)}."
            )
    if foreign := [entry.arm.name for entry in main.comparable(BLEU) if entry not in main.comparable(PERPLEXITY)]:
        reference = names([main.reference.arm.name])
        yield f"Perplexity is not compared for {names(foreign)}, whose tokenizer is not that of {reference}."
    capped = {entry.arm.name: sum(each.scores["capped"] for each in entry.evaluations) for entry in main.scored}
    if total := sum(capped.values()):
        outputs = sum(each.scores["sentences"] for entry in main.scored for each in entry.evaluations)
        worst = max(capped, key=capped.__getitem__)
        share = f"{capped[worst]:,} of them " if capped[worst] < total else "only "
        origin = f", {share}from {names([worst])}" if capped[worst] > total / 2 else ""
        yield f"On {main.title}, {total:,} of {outputs:,} translations hit the length cap{origin}."
