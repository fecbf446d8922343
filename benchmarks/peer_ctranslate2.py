"""CTranslate2 on a headcount run's weights. Runs in the peers' environment; reads a job as JSON and prints JSON."""

import json
import sys
import tempfile
import time

import ctranslate2
import numpy as np
from ctranslate2.specs import TransformerSpec

job = json.load(sys.stdin)
weights = dict(np.load(job["weights"]))


def linear(spec, *names):
    spec.weight = np.concatenate([weights[f"{name}.weight"] for name in names])
    spec.bias = np.concatenate([weights[f"{name}.bias"] for name in names])


def norm(spec, name):
    spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]


def stack(spec, name):
    spec.position_encodings.encodings = weights["positions"]
    if job["pre_norm"]:
        norm(spec.layer_norm, f"{name}.norm")
    for index, layer in enumerate(spec.layer):
        prefix = f"{name}.layers.{index}"
        linear(layer.self_attention.linear[0], *(f"{prefix}.mixer.w_{part}" for part in "qkv"))
        linear(layer.self_attention.linear[1], f"{prefix}.mixer.w_o")
        sublayers = [layer.self_attention, layer.ffn]
        if name == "decoder":
            sublayers.insert(1, layer.attention)
            for projection, parts in zip(layer.attention.linear, ("q", "kv", "o"), strict=True):
                linear(projection, *(f"{prefix}.cross.w_{part}" for part in parts))
        linear(layer.ffn.linear_0, f"{prefix}.feed_forward.w_1")
        linear(layer.ffn.linear_1, f"{prefix}.feed_forward.w_2")
        for number, sublayer in enumerate(sublayers):
            norm(sublayer.layer_norm, f"{prefix}.around.{number}.norm")


spec = TransformerSpec.from_config(tuple(job["layers"]), job["heads"], pre_norm=job["pre_norm"])
stack(spec.encoder, "encoder")
stack(spec.decoder, "decoder")
table = weights["embeddings.output"]
spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = spec.decoder.projection.weight = table
spec.register_source_vocabulary(job["pieces"])
spec.register_target_vocabulary(job["pieces"])
spec.validate()
spec.optimize()

results = {}
with tempfile.TemporaryDirectory() as folder:
    spec.save(folder)
    for kind in ("float32", "int8"):
        translator = ctranslate2.Translator(folder, compute_type=kind, inter_threads=job["cores"], intra_threads=1)
        times = []
        for _ in range(job["repeats"]):
            start = time.perf_counter()
            found = translator.translate_batch(job["sources"], beam_size=4, max_batch_size=64, min_decoding_length=0)
            times.append(time.perf_counter() - start)
        results[kind] = {"seconds": float(np.median(times)), "pieces": [result.hypotheses[0] for result in found]}
print(json.dumps(results))
