"""`headcount data OVERRIDES`: prepare a corpus and audit it, or print one of its sets."""

import argparse
import json

from headcount.cli.launching import add_override_arguments
from headcount.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_override_arguments(parser)
    parser.add_argument("--show", metavar="SET", help="print train, val or a test set as JSON Lines instead")


def run(args: argparse.Namespace) -> None:
    from headcount.config.compose import compose
    from headcount.data.audit import audit, evaluation_sets, training_pairs
    from headcount.data.prepare import prepare

    corpus = prepare(compose(args.overrides, args.config_dir)["data"])
    if args.show is None:
        print("\n".join(audit(corpus)))
        return
    sets = {"test": next(iter(corpus.tests.values())), **evaluation_sets(corpus)}
    if args.show == "train":
        pairs = training_pairs(corpus, range(len(corpus.train)))
    elif args.show in sets:
        pairs = zip(sets[args.show].sources, sets[args.show].references, strict=True)
    else:
        raise UserError(f"there is no set called {args.show}; choose from {', '.join(corpus.summary['pairs'])}")
    for source, target in pairs:
        print(json.dumps({"source": source, "target": target}, ensure_ascii=False))
