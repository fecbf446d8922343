"""The usual hand-written trainer: `nn.Transformer` on padded batches of similar lengths, with bf16 where it is fast."""

import random
import time

import numpy as np
import torch
import torch.nn.functional as F
from commands import WARM_UP_STEPS
from torch import nn

from headcount.config.compose import compose
from headcount.data.prepare import prepare
from headcount.data.tokenizer import BOS, EOS, PAD
from headcount.hardware import best_accelerator, has_fast_bf16, keep_freed_memory
from headcount.model.rows import Rows


def padded_batches(corpus, batch_tokens: int):
    source, target = corpus.train.source, corpus.train.target
    order = np.lexsort((source.lengths, target.lengths))
    cuts = np.flatnonzero(np.diff((target.lengths[order] + 1).cumsum() // batch_tokens)) + 1
    for pairs in np.split(order, cuts):
        sources = Rows.padded([[*source[pair].tolist(), EOS] for pair in pairs]).ids_BL
        yield sources, Rows.padded([[BOS, *target[pair].tolist(), EOS] for pair in pairs]).ids_BL


def training_speed(overrides: list[str], steps: int) -> float:
    keep_freed_memory()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would stop to make a plan for each new shape
    config, device = compose(overrides), best_accelerator()
    shape, corpus = config["model"], prepare(config["data"])
    width, layers = shape["d_model"], shape["layers"]
    model = nn.Transformer(width, shape["heads"], layers, layers, shape["d_ff"], shape["dropout"], batch_first=True)
    for module in model.modules():  # the same work: no dropout on attention weights or activations
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0.0
        elif hasattr(module, "linear1"):
            module.dropout = nn.Identity()
    model.words, model.places = nn.Embedding(corpus.tokenizer.vocab_size, width), nn.Embedding(512, width)
    nn.init.normal_(model.words.weight, std=width**-0.5)
    optimizer = torch.optim.Adam(model.to(device).parameters(), 1e-4, fused=True)
    batches = random.Random(1).choices(list(padded_batches(corpus, config["batch_tokens"])), k=WARM_UP_STEPS + steps)
    tokens = sum(int((target[:, 1:] != PAD).sum()) for _, target in batches[WARM_UP_STEPS:])

    def embed(ids):
        return F.dropout(model.words(ids) * width**0.5 + model.places.weight[: ids.size(1)], shape["dropout"])

    for step, (source, target) in enumerate([(source.to(device), target.to(device)) for source, target in batches]):
        if step == WARM_UP_STEPS:
            model.words.weight[0, 0].item()  # waits for the device
            start = time.perf_counter()
        future = nn.Transformer.generate_square_subsequent_mask(target.size(1) - 1, device)
        masks = {"src_key_padding_mask": source == PAD, "memory_key_padding_mask": source == PAD}
        with torch.autocast(device, torch.bfloat16, enabled=has_fast_bf16(device)):
            states = model(embed(source), embed(target[:, :-1]), tgt_mask=future, tgt_is_causal=True, **masks)
            logits, labels = F.linear(states, model.words.weight).flatten(0, 1), target[:, 1:].flatten()
            loss = F.cross_entropy(logits, labels, ignore_index=PAD, label_smoothing=config["label_smoothing"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()
    return tokens / (time.perf_counter() - start)
