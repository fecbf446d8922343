"""`headcount.MultiheadAttention` against torch's on the same weights and inputs. Above 100% is faster than torch.

python benchmarks/multihead.py [--device cuda] [--bf16]
"""

import argparse
import itertools
from functools import partial

import torch
from timing import add_arguments, median_seconds, set_up
from torch import nn

from headcount import MultiheadAttention

SIZES = [(1, 8, 64, 4), (64, 24, 128, 4), (8, 128, 512, 8), (1, 1024, 256, 4)]  # batch, length, width, heads
CASES = ["plain", "padded", "causal", "cross", "dropout", "evaluation"]


def step(module, query, memory, settings, bf16):
    with torch.set_grad_enabled(module.training), torch.autocast(query.device.type, torch.bfloat16, enabled=bf16):
        output, _ = module(query, memory, memory, **settings)
    if module.training:
        torch.autograd.grad(output, [query, *module.parameters()], torch.ones_like(output))


def contenders(size, case, need_weights, batch_first, bf16):
    batch, length, width, heads = size
    shape = (batch, length, width) if batch_first else (length, batch, width)
    query = torch.randn(shape, requires_grad=True)
    memory = torch.randn(shape) if case == "cross" else query
    settings = {"need_weights": need_weights}
    if case == "padded":
        settings["key_padding_mask"] = torch.arange(length) >= torch.randint(length // 2, length, (batch, 1))
    if case == "causal":
        settings |= {"attn_mask": nn.Transformer.generate_square_subsequent_mask(length), "is_causal": True}
    modules = [
        kind(width, heads, 0.1 * (case == "dropout"), batch_first=batch_first).train(case != "evaluation")
        for kind in (nn.MultiheadAttention, MultiheadAttention)
    ]
    modules[1].load_state_dict(modules[0].state_dict())
    return [partial(step, module, query, memory, settings, bf16) for module in modules]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, seconds=0.25)
    args = parser.parse_args()
    set_up(args)
    print("Forward and backward; evaluation is forward only.")
    print(f"{'batch, length, width, heads':<28}{'weights':<9}{'batch_first':<12}", *(f"{case:>10}" for case in CASES))
    shares = []
    for size, need_weights, batch_first in itertools.product(SIZES, (False, True), (True, False)):
        print(f"{size!s:<28}{need_weights!s:<9}{batch_first!s:<12}", end="")
        for case in CASES:
            theirs, ours = median_seconds(contenders(size, case, need_weights, batch_first, args.bf16), args.seconds)
            shares.append(theirs / ours)
            print(f" {shares[-1]:>10.0%}", end="", flush=True)
        print()
    print(f"Lowest {min(shares):.0%}, median {torch.tensor(shares).median():.0%}")


if __name__ == "__main__":
    main()
