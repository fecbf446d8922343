"""Dropout (section 5.4). torch's own draws one random number a value, which on a CPU costs more than the layer."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 2**16


def dropout(x: Tensor, rate: float) -> Tensor:
    dropped = round(rate * LEVELS)
    if rate == 0:
        return x
    if not x.is_cpu or torch.compiler.is_compiling() or not 0 < dropped < LEVELS:
        return F.dropout(x, rate)
    # Each 64-bit word decides four values. NumPy's generator is the faster, and torch's seeds it.
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
    draws = torch.from_numpy(words.view(np.int16)[: x.numel()].reshape(x.shape))
    keep = torch.ge(draws, dropped - LEVELS // 2, out=x.new_empty(x.shape))
    # The scale stays out of the mask, where bfloat16 would round it and bias the mean.
    return (x * keep).mul_(LEVELS / (LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
