"""Multi-head attention (section 3.2.2) at its three sites (section 3.2.3)."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from headcount.model.context import Context
from headcount.model.linear import Linear
from headcount.model.scores import Score


@dataclass(frozen=True)
class Site:
    """The settings of encoder self-attention, decoder self-attention or cross-attention."""

    d_model: int
    heads: int
    kv_heads: int  # fewer than `heads` is grouped-query attention (Ainslie et al. 2023); 1 is multi-query
    d_k: int
    d_v: int
    score: Callable[[int, int], Score]
    dropout: float
    causal: bool


def split_heads(x_BLD: Tensor, heads: int) -> Tensor:
    return x_BLD.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(x_BHLV: Tensor) -> Tensor:
    return x_BHLV.transpose(1, 2).flatten(2)


class Probe(nn.Module):
    """An observation point. A forward hook here sees each head's inputs and output, and may replace the output."""

    def forward(self, heads_BHLV: Tensor, q_BHLK: Tensor, k_BHSK: Tensor, context: Context) -> Tensor:
        return heads_BHLV


class Attention(nn.Module):
    """Concat(head_1, ..., head_h) W^O, where head_i = Attention(Q W_i^Q, K W_i^K, V W_i^V)."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site
        self.w_q = Linear(site.d_model, site.heads * site.d_k)
        self.w_k = Linear(site.d_model, site.kv_heads * site.d_k)
        self.w_v = Linear(site.d_model, site.kv_heads * site.d_v)
        self.w_o = Linear(site.heads * site.d_v, site.d_model)
        self.score = site.score(site.heads, site.d_k)
        self.probe = Probe()

    def queries(self, x_BLD: Tensor) -> Tensor:
        return split_heads(self.w_q(x_BLD), self.site.heads)

    def keys_and_values(self, x_BSD: Tensor) -> tuple[Tensor, Tensor]:
        return split_heads(self.w_k(x_BSD), self.site.kv_heads), split_heads(self.w_v(x_BSD), self.site.kv_heads)

    def attend(self, q_BHLK: Tensor, k_BHSK: Tensor, v_BHSV: Tensor, context: Context) -> Tensor:
        if (group := self.site.heads // self.site.kv_heads) > 1:
            k_BHSK, v_BHSV = k_BHSK.repeat_interleave(group, 1), v_BHSV.repeat_interleave(group, 1)
        rate = self.site.dropout if self.training else 0.0
        heads_BHLV = self.score.attend(q_BHLK, k_BHSK, v_BHSV, context.bias_BHLS, rate)
        return self.w_o(join_heads(self.probe(heads_BHLV, q_BHLK, k_BHSK, context)))


class SelfAttention(Attention):
    def forward(self, x_BLD: Tensor, context: Context) -> Tensor:
        q_BHLK, (k_BHSK, v_BHSV) = self.queries(x_BLD), self.keys_and_values(x_BLD)
        if context.positions is not None:
            q_BHLK = context.positions.rotate(q_BHLK, context.queries.positions_BL)
            k_BHSK = context.positions.rotate(k_BHSK, context.queries.positions_BL)
        if context.cache is not None:
            k_BHSK = context.cache.append((self, "keys"), k_BHSK, dim=2)
            v_BHSV = context.cache.append((self, "values"), v_BHSV, dim=2)
        return self.attend(q_BHLK, k_BHSK, v_BHSV, context)


class CrossAttention(Attention):
    def forward(self, x_BLD: Tensor, memory_BSD: Tensor, context: Context) -> Tensor:
        stored = {} if context.cache is None else context.cache.source
        if (self, "keys") not in stored:
            stored[self, "keys"], stored[self, "values"] = (x.contiguous() for x in self.keys_and_values(memory_BSD))
        return self.attend(self.queries(x_BLD), stored[self, "keys"], stored[self, "values"], context)
