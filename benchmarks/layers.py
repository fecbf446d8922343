"""Each layer type of the paper's Table 1: microseconds a token, forward and backward, against sequence length.

python benchmarks/layers.py [--model base] [--device cuda] [--bf16] [--figure layers.png]

Work that is linear in the length shows as a flat row, and self-attention's as a rising one.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from timing import add_arguments, median_seconds, set_up

from headcount.assembly import architecture
from headcount.config.compose import compose
from headcount.limits import MAX_POSITIONS
from headcount.locations import CONF
from headcount.model.context import Context
from headcount.model.rows import Rows
from headcount.report.style import drawing, log_scale

TOKENS = MAX_POSITIONS
LENGTHS = [TOKENS // 2**halvings for halvings in range(7, -1, -1)]


def step(layer, x, rows, bf16):
    # The context is made anew, so a layer pays for the whole of a mask that a stack would share.
    with torch.autocast(x.device.type, torch.bfloat16, enabled=bf16):
        output = layer(x, Context(rows, rows, x.dtype))
    torch.autograd.grad(output, [x, *layer.parameters()], torch.ones_like(output))


def draw(times, path):
    with drawing([path], height=3.0) as figure:
        axes = figure.subplots()
        for (name, row), marker in zip(times.items(), "osD^vP", strict=False):
            axes.plot(LENGTHS, row, marker=marker, label=name)
        log_scale(axes.xaxis)
        log_scale(axes.yaxis)
        axes.set(xlabel="Sequence length", ylabel="Microseconds a token")
        axes.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, seconds=0.5)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()
    set_up(args)
    layers = {}
    for option in sorted(CONF.glob("mixer/*.yaml")):
        parts = architecture(compose([f"model={args.model}", f"mixer={option.stem}"]), vocab_size=1)
        layers[option.stem] = parts.mixer(parts.encoder)
    times = {name: [] for name in layers}
    print(f"Microseconds a token: an encoder layer of {args.model}, {TOKENS:,} tokens at every length")
    print(f"{'length':>6}", *(f"{name:>12}" for name in layers))
    for length in LENGTHS:
        rows = Rows.padded([[0] * length] * (TOKENS // length), args.device)
        dtype = torch.bfloat16 if args.bf16 else torch.float32
        x = torch.randn(*rows.ids_BL.shape, parts.encoder.d_model, dtype=dtype, requires_grad=True)
        medians = median_seconds([partial(step, layer, x, rows, args.bf16) for layer in layers.values()], args.seconds)
        for name, seconds in zip(layers, medians, strict=True):
            times[name].append(seconds / TOKENS * 1e6)
        print(f"{length:>6}", *(f"{row[-1]:>12.1f}" for row in times.values()), flush=True)
    if args.figure:
        draw(times, args.figure)


if __name__ == "__main__":
    main()
