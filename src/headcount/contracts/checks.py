"""The contracts. Each raises `Broken` with a line that says what it saw."""

import traceback
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from headcount.contracts.samples import VOCABULARY, Pair, lay_out, layouts, random_ids, random_pairs
from headcount.contracts.subject import build_subject, real_logits, training_pass, with_plain_attention
from headcount.model.transformer import Transformer
from headcount.search import survivors
from headcount.translator import CachedDecoder

TOLERANCE = 1e-9  # of the largest value, in float64
# Of the norm. In so small a batch, one ReLU that rounds to the other side of zero can move the gradient by a third.
BF16_TOLERANCES = {"logits": 0.05, "gradients": 0.5}
# Some models, such as those without residuals, magnify any rounding. They may be off by this many times what
# rounding their weights alone does.
BF16_MARGIN = 5
MODES = {"training": True, "evaluation": False}


class Broken(Exception):
    pass


def same(found: Tensor, expected: Tensor, complaint: str) -> None:
    gap = ((found - expected).abs().max() / expected.abs().max()).item()
    if not gap <= TOLERANCE:
        raise Broken(f"{complaint} (relative gap {gap:.1e})")


def causal(model: Transformer, pairs: list[Pair]) -> None:
    """Later target tokens change no earlier logit."""
    batch = layouts(pairs)["packed rows"]
    target = batch.target
    for mode, training in MODES.items():
        before = real_logits(model, batch, training)
        for cut in (1, 5):
            later_BL = target.positions_BL >= cut
            changed = batch._replace(target=target._replace(ids_BL=(target.ids_BL + later_BL) % VOCABULARY))
            earlier = ~later_BL[target.real_BL]
            after = real_logits(model, changed, training)
            same(after[earlier], before[earlier], f"in {mode}, tokens from position {cut} on change earlier logits")


def isolated(model: Transformer, pairs: list[Pair]) -> None:
    """Padding, and neighbours in a batch or a packed row, change nothing."""
    alone = [lay_out([[pair]]) for pair in pairs]
    logits, gradient = training_pass(model, alone)
    evaluated = torch.cat([real_logits(model, batch, training=False) for batch in alone])
    for name, batch in layouts(pairs).items():
        complaint = f"in {name} differ from those of each sentence alone"
        same(real_logits(model, batch, training=False), evaluated, f"the logits {complaint}")
        shared_logits, shared_gradient = training_pass(model, [batch])
        same(shared_logits, logits, f"in training, the logits {complaint}")
        same(shared_gradient, gradient, f"the gradients {complaint}")


@torch.inference_mode()
def cached(model: Transformer, pairs: list[Pair]) -> None:
    """Cached decoding equals the full pass."""
    beam, steps, dropped_at = 3, 8, 5
    source = lay_out([[pair] for pair in pairs]).source
    decoder = CachedDecoder(model.eval(), source)
    # As in a search, hypotheses are copied and reordered at every step, and a sentence finishes early.
    sentences_B, ids_BWT = torch.arange(len(pairs)), random_ids(len(pairs), 1, 1)
    found_BWTC = decoder.step(ids_BWT[:, :, 0])[:, :, None].clone()
    for step in range(1, steps):
        kept_B = survivors((sentences_B == 0) & (step == dropped_at))
        parents = kept_B[:, None], torch.randint(ids_BWT.size(1), (len(kept_B), beam))
        decoder.select(kept_B, parents[1])
        sentences_B, ids_BWT = sentences_B[kept_B], torch.cat([ids_BWT[parents], random_ids(len(kept_B), beam, 1)], 2)
        found_BWTC = torch.cat([found_BWTC[parents], decoder.step(ids_BWT[:, :, -1])[:, :, None]], 2)
    sentences_N, found_NTC = sentences_B.repeat_interleave(beam), found_BWTC.flatten(0, 1)
    whole = [
        [Pair(number, pairs[sentence].source, ids, ids)]
        for number, (sentence, ids) in enumerate(zip(sentences_N.tolist(), ids_BWT.flatten(0, 1), strict=True))
    ]
    expected_NTC = real_logits(model, lay_out(whole), training=False).log_softmax(-1).view_as(found_NTC)
    for step in range(steps):
        same(
            found_NTC[:, step], expected_NTC[:, step], f"step {step + 1} of cached decoding differs from the full pass"
        )


def formula(model: Transformer, pairs: list[Pair]) -> None:
    """Fast attention and the fused loss equal their formulas, gradients included."""
    plain, batches = with_plain_attention(model), layouts(pairs)
    for name in ("packed rows", "a long packed row"):
        batch, complaint = batches[name], f"in {name} differ from those of softmax(forward(q, k) + bias) v"
        logits, gradient = training_pass(plain, [batch], plain_loss=True)
        fast_logits, fast_gradient = training_pass(model, [batch])
        same(fast_logits, logits, f"the logits {complaint}")
        same(fast_gradient, gradient, f"the gradients {complaint}")
        if name == "packed rows":
            evaluated = real_logits(plain, batch, training=False)
            same(real_logits(model, batch, training=False), evaluated, f"in evaluation, the logits {complaint}")


def finite(model: Transformer, pairs: list[Pair]) -> None:
    """Outputs and gradients stay finite under a fully masked row."""
    # One row is empty. In another, the target's padding finds no padding in the source.
    batch = lay_out([[pair] for pair in pairs] + [[]])
    with torch.no_grad():
        everywhere = model.eval()(batch.source, batch.target)
    for name, values in (("logits", everywhere), ("gradients", training_pass(model, [batch])[1])):
        if not values.isfinite().all():
            raise Broken(f"with a row that is all padding, some {name} are not finite")


def bf16(model: Transformer, pairs: list[Pair], device: str) -> None:
    """A training step in bfloat16 stays near the CPU's in float64."""
    batch, narrow, rounded = layouts(pairs)["packed rows"], deepcopy(model).to(device, torch.float32), deepcopy(model)
    exact = training_pass(model, [batch])

    def gaps(found: tuple[Tensor, Tensor]) -> list[float]:
        return [((a.to(b) - b).norm() / b.norm()).item() for a, b in zip(found, exact, strict=True)]

    for weight in rounded.parameters():
        weight.detach().copy_(weight.detach().bfloat16())
    sensitivities = gaps(training_pass(rounded, [batch]))
    with torch.autocast(device, torch.bfloat16):
        found = gaps(training_pass(narrow, [batch.to(torch.device(device))]))
    for (name, least), sensitivity, gap in zip(BF16_TOLERANCES.items(), sensitivities, found, strict=True):
        if not gap <= (tolerance := max(least, BF16_MARGIN * sensitivity)):
            raise Broken(f"on {device}, the {name} are off by {gap:.0%}, and the tolerance is {tolerance:.0%}")


class Outcome(NamedTuple):
    name: str
    promise: str
    failure: str | None


def check_contracts(config: dict[str, Any], device: str = "cpu") -> Iterator[Outcome]:
    """Each contract's outcome for a resolved config. `device` is where the bfloat16 step runs."""
    torch.manual_seed(config["seed"])
    model, pairs = build_subject(config), random_pairs()
    contracts: dict[Callable[..., None], tuple[str, ...]] = dict.fromkeys(
        [causal, isolated, cached, formula, finite], ()
    )
    for contract, arguments in (contracts | {bf16: (device,)}).items():
        failure = None
        try:
            contract(model, pairs, *arguments)
        except Broken as broken:
            failure = str(broken)
        except Exception as error:
            failure = describe(error)
        yield Outcome(contract.__name__, contract.__doc__ or "", failure)


def describe(error: Exception) -> str:
    """A variant's own exception, placed at the last line that is not torch's."""
    library = Path(torch.__file__).parent
    frame = [each for each in traceback.extract_tb(error.__traceback__) if library not in Path(each.filename).parents][
        -1
    ]
    return f"{Path(frame.filename).name}, line {frame.lineno}: {type(error).__name__}: {' '.join(str(error).split())}"
