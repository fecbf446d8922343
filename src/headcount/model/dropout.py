"""Dropout (section 5.4). torch's own draws one random number a value, which on a CPU costs more than the layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 2**16


def dropout(x: Tensor, rate: float) -> Tensor:
    dropped = round(rate * LEVELS)
    if rate == 0:
        return x
    if x.device.type != "cpu" or not 0 < dropped < LEVELS:
        return F.dropout(x, rate)
    # Each 64-bit draw decides four values.
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    keep = torch.ge(draws, dropped - LEVELS // 2, out=x.new_empty(x.shape))
    # The scale stays out of the mask, where bfloat16 would round it and bias the mean.
    return (x * keep).mul_(LEVELS / (LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
