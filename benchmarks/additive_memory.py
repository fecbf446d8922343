"""Peak memory of a training step with additive attention against dot-product: `base`, 4,100 tokens of length 100.

python benchmarks/additive_memory.py [--device cuda] [--bf16]

Each score runs in a process of its own. There is no optimiser, whose state would add the same to both.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

from headcount.assembly import build_model
from headcount.config.compose import compose
from headcount.hardware import keep_freed_memory
from headcount.model.loss import smoothed_loss
from headcount.model.rows import Rows
from headcount.training.diagnostics import peak_bytes

SENTENCES, LENGTH, VOCABULARY = 41, 100, 37_000


def mebibytes(score, device, bf16):
    """The peak with only the weights, and after the step."""
    keep_freed_memory()
    config = compose(["model=base", f"attention={score}"])
    model = build_model(config, VOCABULARY).to(device)
    source, target = (Rows.padded(ids, device) for ids in torch.randint(VOCABULARY, (2, SENTENCES, LENGTH)).tolist())
    before = peak_bytes(model.device)
    with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
        states = model.states(source, target)
        labels, smoothing = target.ids_BL, config["label_smoothing"]
        loss = smoothed_loss(states, model.embeddings.output, labels, target.real_BL, smoothing, model.compute_dtype)
    loss.backward()
    return before / 2**20, peak_bytes(model.device) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    args = parser.parse_args()
    found = []
    print(f"{'MiB':<12}{'peak':>8}{'of which the step':>20}")
    for score in ("scaled_dot", "additive"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            before, peak = process.submit(mebibytes, score, args.device, args.bf16).result()
        found.append((peak, peak - before))
        print(f"{score:<12}{peak:>8,.0f}{peak - before:>20,.0f}", flush=True)
    print(f"{'ratio':<12}{found[1][0] / found[0][0]:>8.2f}{found[1][1] / found[0][1]:>20.2f}")


if __name__ == "__main__":
    main()
