"""The other layer types of the paper's Table 1, to stand where self-attention does.

A mixer is a module built from a `Site`, with `forward(x_BLD, context)`. It lets nothing cross a sentence boundary,
looks only backwards when the site is causal, and keeps its state in `context.cache` when there is one.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from headcount.model.attention import SelfAttention, Site
from headcount.model.context import Context
from headcount.model.linear import Linear
from headcount.model.rows import PADDING, Rows


class Windowed(SelfAttention):
    """Restricted self-attention: a token sees those at most `radius` away."""

    def __init__(self, site: Site, radius: int) -> None:
        super().__init__(site)
        if radius < 1:
            raise ValueError(f"the window's radius must be at least 1, not {radius}")
        self.radius = radius
        self.block = max(64, radius)  # rows longer than two blocks are cut up, so that work grows as r·n, not n²

    def attend(self, q_BHLK: Tensor, k_BHSK: Tensor, v_BHSV: Tensor, context: Context) -> Tensor:
        B, _, L, _ = q_BHLK.shape
        whole = 2 * self.block >= L or context.cache is not None
        if (key := (Windowed, self.radius)) not in context.derived:
            window = replace(context, radius=self.radius)
            if not whole:
                window.queries = self.row_blocks(context.queries, 0)
                window.keys = self.row_blocks(context.keys, self.radius)
            context.derived[key] = window
        if whole:
            return super().attend(q_BHLK, k_BHSK, v_BHSV, context.derived[key])
        q, k, v = (
            self.blocks(x.transpose(1, 2), margin).permute(0, 1, 3, 2)
            for x, margin in ((q_BHLK, 0), (k_BHSK, self.radius), (v_BHSV, self.radius))
        )
        return super().attend(q, k, v, context.derived[key]).reshape(B, -1, self.site.d_model)[:, :L]

    def blocks(self, x_BL: Tensor, margin: int, fill: int = 0) -> Tensor:
        """Each block of dimension 1 as a row of its own, with `margin` slots on both sides. Slots come last."""
        padding = (0, 0) * (x_BL.dim() - 2) + (margin, margin + -x_BL.size(1) % self.block)
        return F.pad(x_BL, padding, value=fill).unfold(1, self.block + 2 * margin, self.block).flatten(0, 1)

    def row_blocks(self, rows: Rows, margin: int) -> Rows:
        ids, positions, sentences = rows
        return Rows(self.blocks(ids, margin), self.blocks(positions, margin), self.blocks(sentences, margin, PADDING))


class Convolution(nn.Module):
    """A convolution over `kernel` neighbours, a ReLU and a projection. Kernel 3 has as many weights as attention."""

    def __init__(self, site: Site, kernel: int) -> None:
        super().__init__()
        if kernel < 1 or kernel % 2 == 0:
            raise ValueError(f"the convolution's kernel must be odd, not {kernel}")
        self.kernel = kernel
        self.before = kernel - 1 if site.causal else kernel // 2
        self.filter = Linear(kernel * site.d_model, site.d_model)
        self.w_o = Linear(site.d_model, site.d_model)

    def forward(self, x_BLD: Tensor, context: Context) -> Tensor:
        if context.cache is None:
            windows = self.each_window(x_BLD, context.queries)
        else:
            windows = self.slide(x_BLD, context.cache.states)
        return self.w_o(self.filter(windows).relu())

    def each_window(self, x_BLD: Tensor, rows: Rows) -> Tensor:
        """Each token's neighbours side by side, with zeros beyond its sentence."""
        L, margins = x_BLD.size(1), (self.before, self.kernel - 1 - self.before)
        seen_BSD, sentences_BS = F.pad(x_BLD, (0, 0, *margins)), F.pad(rows.sentences_BL, margins, value=PADDING)
        taps = [
            seen_BSD[:, tap : tap + L]
            * (sentences_BS[:, tap : tap + L] == rows.sentences_BL)[..., None].to(x_BLD.dtype)
            for tap in range(self.kernel)
        ]
        return torch.cat(taps, -1)

    def slide(self, x_BWD: Tensor, states: dict) -> Tensor:
        B, W, D = x_BWD.shape
        last = states[self, "window"] if (self, "window") in states else x_BWD.new_zeros(B, W, self.kernel * D)
        states[self, "window"] = torch.cat([last[:, :, D:], x_BWD], 2)
        return states[self, "window"]


class Lstm(nn.Module):
    """An LSTM and a projection. The encoder's runs both ways, each at half the width."""

    def __init__(self, site: Site, width: float) -> None:
        super().__init__()
        if not 0 < width <= 64:
            raise ValueError(f"the LSTM's width is a share of d_model, above 0 and at most 64, not {width}")
        directions = 1 if site.causal else 2
        hidden = max(1, round(width * site.d_model / directions))
        self.lstm = nn.LSTM(site.d_model, hidden, batch_first=True, bidirectional=not site.causal)
        self.w_o = Linear(directions * hidden, site.d_model)

    def forward(self, x_BLD: Tensor, context: Context) -> Tensor:
        # The state is summed over many steps, so it keeps the weights' precision.
        with torch.autocast(x_BLD.device.type, enabled=False):
            x_BLD = x_BLD.to(self.w_o.weight.dtype)
            if context.cache is None:
                states_BLD = self.each_sentence(x_BLD, context.queries)
            else:
                states_BLD = self.carry_on(x_BLD, context.cache.states)
        return self.w_o(states_BLD)

    def each_sentence(self, x_BLD: Tensor, rows: Rows) -> Tensor:
        """Take the sentences out of their rows, run each from a fresh state, and put the states back."""
        starts = ((rows.positions_BL == 0) & rows.real_BL).flatten()
        lengths = torch.bincount(starts.cumsum(0)[rows.real_BL.flatten()] - 1).cpu()
        slots = starts.nonzero() + torch.arange(int(lengths.max()), device=x_BLD.device)
        packed = pack_padded_sequence(slots, lengths, batch_first=True, enforce_sorted=False)
        states = self.lstm(packed._replace(data=x_BLD.flatten(0, 1).index_select(0, packed.data)))[0].data
        in_rows = states.new_zeros(len(starts), states.size(1)).index_copy(0, packed.data, states)
        return in_rows.unflatten(0, x_BLD.shape[:2])

    def carry_on(self, x_BWD: Tensor, states: dict) -> Tensor:
        """One step of each hypothesis, from its parent's hidden and cell states."""
        B, W, D = x_BWD.shape
        keys = (self, "hidden"), (self, "cell")
        before = tuple(states[key].view(1, B * W, -1) for key in keys) if keys[0] in states else None
        _, after = self.lstm(x_BWD.reshape(B * W, 1, D), before)
        states.update(zip(keys, (state.view(B, W, -1) for state in after), strict=True))
        return states[self, "hidden"]
