import argparse
import json
import sys
from pathlib import Path
from typing import Any

from headcount.cli.loading import add_run_arguments, load_run
from headcount.data.text import read_aligned
from headcount.errors import UserError
from headcount.runs import RunFolder
from headcount.storage import read_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--source", type=Path, required=True, metavar="FILE")
    parser.add_argument("--reference", type=Path, required=True, metavar="FILE")
    parser.add_argument("--encoding", default="utf-8", help="of both files")
    parser.add_argument("--tokenize", help="sacreBLEU's tokenizer; by default the one that the run was scored with")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def score_line(scores: dict[str, Any]) -> str:
    capped = f", {scores['capped']} of {scores['sentences']} hit the length cap" if scores["capped"] else ""
    return f"BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}, perplexity {scores['perplexity']:.3f}{capped}"


def run(args: argparse.Namespace) -> None:
    from headcount.data.bleu_tokenizer import check_usable

    folder = RunFolder.finished(args.run)
    tokenize = args.tokenize or read_json(folder.config)["data"]["bleu_tokenize"]
    check_usable(tokenize)
    sources, references = read_aligned(args.source, args.reference, args.encoding, "--encoding")
    if not any(sources):
        raise UserError(f"{args.source} has no sentences")
    translator = load_run(args)
    for path, sentences in ((args.source, sources), (args.reference, references)):
        try:
            translator.encode(sentences)
        except UserError as error:
            raise UserError(f"{path}, {error}") from None

    from headcount.data.corpus import EvalSet
    from headcount.evaluation import evaluate
    from headcount.identity import evaluation_key

    pairs = EvalSet(args.source.name, sources, references)
    evaluation = evaluate(translator, pairs, tokenize)
    stored = folder.evaluation(evaluation_key(pairs, translator.search, tokenize))
    scores = evaluation.scores
    try:
        evaluation.save(stored)
        scores = {**scores, "hypotheses": str(stored / "hypotheses.txt")}
    except OSError as error:
        print(f"The translations were not stored: {error}", file=sys.stderr)
    if args.json:
        print(json.dumps(scores))
    else:
        print(score_line(scores), scores["signature"], *filter(None, [scores.get("hypotheses")]), sep="\n")
