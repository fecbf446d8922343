"""eole, the fastest peer that trains on a CPU, on the pieces and model that a headcount config describes."""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from commands import WARM_UP_STEPS, run

from headcount.config.compose import compose
from headcount.data.prepare import prepare

ALLOCATOR = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), "4000000000")


def write_corpus(data: dict, folder: Path) -> int:
    corpus = prepare(data)
    tokenizer, counts = corpus.tokenizer, Counter()
    for name, side in (("src", corpus.train.source), ("tgt", corpus.train.target)):
        sentences = [tokenizer.pieces(side[index].tolist()) for index in range(len(side))]
        counts.update(piece for sentence in sentences for piece in sentence)
        (folder / name).write_text("".join(" ".join(sentence) + "\n" for sentence in sentences), "utf-8")
    # Every piece but the four special ones, which eole adds, so that both output layers are the same size.
    pieces = tokenizer.pieces(list(range(4, tokenizer.vocab_size)))
    (folder / "vocab").write_text("".join(f"{piece}\t{counts[piece] + 1}\n" for piece in pieces), "utf-8")
    return len(corpus.train)


def training_speed(peers: Path, overrides: list[str], steps: int, bf16: bool) -> float:
    config = compose(overrides)
    shape = config["model"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pairs = write_corpus(config["data"], folder)
        settings = {
            "data": {"corpus": {"path_src": f"{folder}/src", "path_tgt": f"{folder}/tgt"}},
            "src_vocab": f"{folder}/vocab",
            "share_vocab": True,
            "src_vocab_size": 10**6,
            "seed": 1,
            "report_every": WARM_UP_STEPS,
            "model": {
                "architecture": "transformer",
                "layers": shape["layers"],
                "hidden_size": shape["d_model"],
                "transformer_ff": shape["d_ff"],
                "heads": shape["heads"],
                "share_embeddings": True,
                "share_decoder_embeddings": True,
                "embeddings": {"word_vec_size": shape["d_model"], "position_encoding_type": "SinusoidalInterleaved"},
            },
            "training": {
                "model_path": f"{folder}/model",
                "train_steps": WARM_UP_STEPS + steps,
                "compute_dtype": "bf16" if bf16 else "fp32",
                "use_amp": False,
                "self_attn_backend": "pytorch",
                "num_workers": 0,
                "batch_type": "tokens",
                "normalization": "tokens",
                "batch_size": config["batch_tokens"],
                "bucket_size": pairs,
                "optim": "adam",
                "learning_rate": 0.0005,
                "max_grad_norm": 0,
                "param_init_method": "xavier_uniform",
                "dropout": [shape["dropout"]],
                "attention_dropout": [0.0],
                "label_smoothing": config["label_smoothing"],
                "log_attention_entropy": False,
            },
        }
        (folder / "eole.yaml").write_text(yaml.safe_dump(settings))
        done = run([peers / "bin/eole", "train", "-config", folder / "eole.yaml"], env=os.environ | ALLOCATOR)
    reports = re.findall(r"bsz: *\d+/ *(\d+)/ *\d+; *\d+/ *(\d+) tok/s", done.stdout + done.stderr)[1:]
    return sum(int(tokens) for tokens, _ in reports) / sum(int(tokens) / int(rate) for tokens, rate in reports)
