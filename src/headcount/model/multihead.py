"""A replacement for `torch.nn.MultiheadAttention`, on the model's own scores. Shapes: E = heads × head_dim."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headcount.model.dropout import dropout as drop
from headcount.model.multihead_masks import causal_bias, check_inputs, merged_bias, unblind
from headcount.model.scores import Additive, Dot, ScaledDot, Score, weigh

SCORES = {"scaled_dot": ScaledDot, "dot": Dot, "additive": Additive}
FEW_VALUES = 2**12  # in a tensor up to this size, the number of calls matters more than the arithmetic


class NotFusable(nn.Module):
    """`nn.TransformerEncoderLayer` runs its own fused attention on our weights, unless it finds a hook inside."""

    def __init__(self) -> None:
        super().__init__()
        self.register_forward_pre_hook(self.hook)

    @staticmethod
    def hook(*_: Any) -> None:
        pass


class MultiheadAttention(nn.MultiheadAttention):
    """torch's arguments, with torch's meanings, and these:

    head_dim: the size of a head; by default embed_dim / num_heads
    score: "scaled_dot", "dot", "additive", or a subclass of `Score`
    qkv_bias: whether the query, key and value projections have a bias; by default `bias`
    out_proj: whether there is an output projection
    out_dropout: dropout on the output
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        head_dim: int | None = None,
        score: str | Callable[[int, int], Score] = "scaled_dot",
        qkv_bias: bool | None = None,
        out_proj: bool = True,
        out_dropout: float = 0.0,
    ) -> None:
        # torch's class is the parent so that `isinstance` finds this one. Its constructor fixes the head size.
        nn.Module.__init__(self)
        if min(embed_dim, num_heads, 1 if head_dim is None else head_dim) <= 0:
            raise ValueError(f"sizes must be above 0, not {embed_dim=}, {num_heads=} and {head_dim=}")
        if head_dim is None and embed_dim % num_heads:
            raise AssertionError(f"{num_heads=} does not divide {embed_dim=}; choose another count, or give head_dim")
        if isinstance(score, str) and score not in SCORES:
            raise ValueError(f"{score=} is not known; choose from {', '.join(SCORES)}, or give a subclass of Score")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, head_dim or embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.out_dropout = dropout, out_dropout
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first
        self._qkv_same_embed_dim = packed = self.kdim == self.vdim == embed_dim
        E = num_heads * self.head_dim
        if not out_proj and embed_dim != E:
            raise ValueError(f"without an output projection the heads must span {embed_dim=}, and they span {E}")

        def weights(wanted: bool, *shape: int) -> Any:
            return nn.Parameter(torch.zeros(shape, device=device, dtype=dtype)) if wanted else None

        # Names, order and initialisation are torch's, so a seed, a state dict or an optimiser's state carries over.
        self.in_proj_weight = weights(packed, 3 * E, embed_dim)
        self.q_proj_weight = weights(not packed, E, embed_dim)
        self.k_proj_weight = weights(not packed, E, self.kdim)
        self.v_proj_weight = weights(not packed, E, self.vdim)
        self.in_proj_bias = weights(bias if qkv_bias is None else qkv_bias, 3 * E)
        self.out_proj: Any = nn.Linear(E, embed_dim, bias, device, dtype) if out_proj else nn.Identity()
        self.bias_k, self.bias_v = weights(add_bias_kv, 1, 1, E), weights(add_bias_kv, 1, 1, E)
        self._reset_parameters()
        self.score = (SCORES[score] if isinstance(score, str) else score)(num_heads, self.head_dim).to(device, dtype)
        self.not_fusable = NotFusable()
        self.has_torchs_weights = embed_dim == E and qkv_bias in (None, bias)

    @classmethod
    def vision(cls, dim: int, heads: int = 8, head_dim: int = 64, dropout: float = 0.0) -> "MultiheadAttention":
        """The block common in vision Transformers. One head that spans the width needs no output projection."""
        projects = (heads, head_dim) != (1, dim)
        additions: dict[str, Any] = {"qkv_bias": False, "out_proj": projects, "out_dropout": dropout * projects}
        return cls(dim, heads, dropout, batch_first=True, head_dim=head_dim, **additions)

    def _reset_parameters(self) -> None:
        for matrix in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if matrix is not None:
                nn.init.xavier_uniform_(matrix)
        for bias in (self.in_proj_bias, getattr(self.out_proj, "bias", None)):
            if bias is not None:
                nn.init.zeros_(bias)
        for appended in (self.bias_k, self.bias_v):
            if appended is not None:
                nn.init.xavier_normal_(appended)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """As torch's. `attn_mask` may also be 4-D, and a query with every key masked attends to nothing."""
        if query.is_nested or key.is_nested or value.is_nested:
            if (
                not (query is key is value and self.batch_first)
                or key_padding_mask is not None
                or attn_mask is not None
            ):
                raise AssertionError("a nested tensor needs batch_first self-attention without masks")
            return self.forward_nested(query, need_weights, average_attn_weights)
        unmasked = key_padding_mask is None and attn_mask is None and not is_causal
        inference = not (self.training or torch.is_grad_enabled())
        if unmasked and inference and (self.batch_first or query.numel() <= FEW_VALUES) and self.adds_nothing():
            # torch makes fewer calls here, only one with batch_first, and without a mask it cannot give NaN.
            return super().forward(query, key, value, None, need_weights, None, average_attn_weights)
        check_inputs(query, key, value, (self.embed_dim, self.kdim, self.vdim), self.batch_first)
        batched = query.dim() == 3
        q_BHLK, k_BHSK, v_BHSV = self.project(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is a hint that attn_mask is causal, so it needs that mask")
        # As in torch, the hint stands in for the mask only when there is no other mask and no weights are wanted.
        causal = is_causal and key_padding_mask is None and not need_weights
        masks = attn_mask, key_padding_mask
        bias_BHLS = merged_bias(*masks, q_BHLK, k_BHSK.size(2), query.dtype, batched, causal, need_weights)
        if self.bias_k is not None or self.add_zero_attn:
            k_BHSK, v_BHSV, bias_BHLS = self.with_extra_keys(k_BHSK, v_BHSV, bias_BHLS)
        # A causal mask alone leaves every query a key.
        bias_BHLS, sighted_BHL1 = (bias_BHLS, None) if is_causal and key_padding_mask is None else unblind(bias_BHLS)

        score, rate, weights = self.score, self.dropout if self.training else 0.0, None
        if need_weights:
            if type(score) is ScaledDot:
                # `@` takes five more calls than `bmm`, which shows on a short input.
                logits = torch.bmm(q_BHLK.flatten(0, 1) * score.scale, k_BHSK.flatten(0, 1).mT)
                logits_BHLS = logits.view(*q_BHLK.shape[:3], k_BHSK.size(2))
            else:
                logits_BHLS = score.visible_logits(q_BHLK, k_BHSK, bias_BHLS)
            weights = weigh(logits_BHLS, bias_BHLS)
            if rate:
                weights = (F.dropout if weights.numel() <= FEW_VALUES else drop)(weights, rate)
            weights = weights if sighted_BHL1 is None else weights * sighted_BHL1
            heads_BHLV = torch.bmm(weights.flatten(0, 1), v_BHSV.flatten(0, 1)).view(q_BHLK.shape)
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            # The fused kernel is one call, and skips the masked half of a causal square.
            fused = q_BHLK.numel() <= FEW_VALUES or (causal and not (rate and q_BHLK.is_cpu))
            if fused and type(score) is ScaledDot:
                heads_BHLV = F.scaled_dot_product_attention(q_BHLK, k_BHSK, v_BHSV, bias_BHLS, rate, causal)
            else:
                bias_BHLS = causal_bias(q_BHLK, k_BHSK.size(2)) if causal else bias_BHLS
                heads_BHLV = score.attend(q_BHLK, k_BHSK, v_BHSV, bias_BHLS, rate)
            heads_BHLV = heads_BHLV if sighted_BHL1 is None else heads_BHLV * sighted_BHL1

        joined = heads_BHLV.transpose(1, 2) if self.batch_first else heads_BHLV.permute(2, 0, 1, 3)
        output = self.out_proj(joined.reshape(-1, self.num_heads * self.head_dim)).view(query.shape)
        output = drop(output, self.out_dropout) if self.training else output
        return output, weights if batched or weights is None else weights[0]

    def adds_nothing(self) -> bool:
        return self.has_torchs_weights and type(self.score) is ScaledDot and type(self.out_proj) is nn.Linear

    def project(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values as [B, H, length, head_dim]. Inputs that are one tensor share one product."""
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return self.heads_of(query, weight, bias, parts=3)
        if weight is not None and key is value:
            inputs, parts = [query, key], [1, 2]
        else:
            inputs, parts = [query, key, value], [1, 1, 1]
        sizes = [part * self.num_heads * self.head_dim for part in parts]
        weights = (
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
            if weight is None
            else weight.split_with_sizes(sizes)
        )
        biases = [None] * len(parts) if bias is None else bias.split_with_sizes(sizes)
        return sum(map(self.heads_of, inputs, weights, biases, parts), ())

    def heads_of(self, x: Tensor, weight: Tensor, bias: Tensor | None, parts: int) -> tuple[Tensor, ...]:
        projected, heads = F.linear(x.flatten(0, -2), weight, bias), (self.num_heads, self.head_dim)
        leading = x.shape[:2] if x.dim() == 3 else (1, len(x))
        order = (0, 2, 1, 3) if self.batch_first or x.dim() == 2 else (1, 2, 0, 3)
        if parts == 1:
            return (projected.view(*leading, *heads).permute(order),)
        # Unbound before they are permuted, the parts' gradients are stacked straight into the product's layout.
        return tuple([part.permute(order) for part in projected.view(*leading, parts, *heads).unbind(2)])

    def with_extra_keys(self, k_BHSK: Tensor, v_BHSV: Tensor, bias_BHLS: Tensor | None) -> tuple[Tensor, Tensor, Any]:
        """The learned key and value, and then the zero ones. Neither is ever masked."""
        shape, extended = (len(k_BHSK), self.num_heads, 1, self.head_dim), []
        for given, learned in ((k_BHSK, self.bias_k), (v_BHSV, self.bias_v)):
            extra = [] if learned is None else [learned.to(given.dtype).view(shape[1:]).expand(shape)]
            extended.append(torch.cat([given, *extra, *[given.new_zeros(shape)] * self.add_zero_attn], 2))
        added = extended[0].size(2) - k_BHSK.size(2)
        return extended[0], extended[1], None if bias_BHLS is None else F.pad(bias_BHLS, (0, added))

    def forward_nested(self, x: Tensor, need_weights: bool, average: bool) -> tuple[Tensor, Tensor | None]:
        """`nn.TransformerEncoder` turns a padded batch into a nested tensor when it evaluates."""
        lengths, x_BLD = [len(sequence) for sequence in x.unbind()], torch.nested.to_padded_tensor(x, 0.0)
        padding_BL = torch.arange(x_BLD.size(1), device=x.device) >= torch.tensor(lengths, device=x.device)[:, None]
        hidden_B1LS = (padding_BL[:, :, None] | padding_BL[:, None, :])[:, None]
        output, weights = self.forward(x_BLD, x_BLD, x_BLD, None, need_weights, hidden_B1LS, average)
        sequences = [row[:length] for row, length in zip(output, lengths, strict=True)]
        return torch.nested.as_nested_tensor(sequences, layout=x.layout), weights
