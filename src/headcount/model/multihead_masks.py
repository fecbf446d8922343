"""What `torch.nn.MultiheadAttention` accepts as inputs and masks. Refusals have the types that torch's have."""

import torch
from torch import Tensor


def check_inputs(query: Tensor, key: Tensor, value: Tensor, widths: tuple[int, ...], batch_first: bool) -> None:
    q, k, v = query.shape, key.shape, value.shape
    if not len(q) == len(k) == len(v) or len(q) not in (2, 3):
        problem = "must be all 2-D (unbatched) or all 3-D"
    elif (q[-1], k[-1], v[-1]) != widths:
        problem = f"must have the widths {widths}"
    elif k[:-1] != v[:-1]:
        problem = "must have as many values as keys"
    elif len(q) == 3 and q[not batch_first] != k[not batch_first]:
        raise RuntimeError(f"query and key have different batch sizes: {tuple(q)} and {tuple(k)} with {batch_first=}")
    else:
        return
    raise AssertionError(f"query, key and value {problem}, and their shapes are {tuple(q)}, {tuple(k)} and {tuple(v)}")


def merged_bias(
    attn_mask: Tensor | None,
    key_padding_mask: Tensor | None,
    q_BHLK: Tensor,
    S: int,
    dtype: torch.dtype,
    batched: bool,
    hinted: bool,
    need_weights: bool,
) -> Tensor | None:
    """Both masks as one term for the logits, which broadcasts to [B, H, L, S]. A hinted `attn_mask` is left out."""
    (B, H, L, _), bias_BHLS = q_BHLK.shape, None
    if attn_mask is not None:
        check_type(attn_mask, "attn_mask")
        shape = tuple(attn_mask.shape)
        if len(shape) not in (2, 3, 4):
            raise AssertionError(f"attn_mask must be 2-D, 3-D or 4-D, not {len(shape)}-D")
        broadcasts = len(shape) == 4 and shape[0] in (1, B) and shape[1] in (1, H) and shape[2:] in ((1, S), (L, S))
        if not (broadcasts or shape in ((L, S), (B * H, L, S)) or (hinted and (batched or len(shape) == 2))):
            refusal = RuntimeError if batched or len(shape) != 3 else AssertionError
            raise refusal(f"attn_mask is {shape}, and must be {(L, S)}, {(B * H, L, S)} or {(B, H, L, S)}")
        if not hinted:
            leading = {2: (1, 1), 3: (B, H), 4: shape[:2]}[len(shape)]
            bias_BHLS = as_bias(attn_mask, dtype).reshape(*leading, *shape[-2:])
    if key_padding_mask is not None:
        check_type(key_padding_mask, "key_padding_mask")
        if key_padding_mask.shape != (wanted := (B, S) if batched else (S,)):
            raise AssertionError(f"key_padding_mask is {tuple(key_padding_mask.shape)}, and must be {wanted}")
        padding_B11S = as_bias(key_padding_mask, dtype).reshape(B, 1, 1, S)
        bias_BHLS = padding_B11S if bias_BHLS is None else bias_BHLS + padding_B11S
    if bias_BHLS is None or bias_BHLS.dtype == q_BHLK.dtype:
        return bias_BHLS
    if not torch.is_autocast_enabled(q_BHLK.device.type) and (need_weights or bias_BHLS.dtype != torch.float32):
        raise RuntimeError(f"a float mask must have the query's type, {q_BHLK.dtype}, not {bias_BHLS.dtype}")
    return bias_BHLS.to(q_BHLK.dtype)


def check_type(mask: Tensor, name: str) -> None:
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise AssertionError(f"{name} must be bool or floating, not {mask.dtype}")


def as_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """True means blocked."""
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -torch.inf) if mask.dtype == torch.bool else mask


def causal_bias(q_BHLK: Tensor, S: int) -> Tensor:
    return q_BHLK.new_full((q_BHLK.size(2), S), -torch.inf).triu_(1)[None, None]


def unblind(bias_BHLS: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """A bias that leaves each query a key, as a score requires, and a factor that is 0 for queries that had none."""
    if bias_BHLS is None or not bias_BHLS.numel():
        return bias_BHLS, None
    highest_BHL1 = bias_BHLS.amax(-1, keepdim=True)
    # Asking would make a GPU wait, and would break a traced graph.
    may_ask = bias_BHLS.is_cpu and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
    if may_ask and highest_BHL1.min().item() > -torch.inf:
        return bias_BHLS, None
    blind_BHL1 = highest_BHL1.isneginf()
    return bias_BHLS.masked_fill(blind_BHL1, 0), (~blind_BHL1).to(bias_BHLS.dtype)
