import argparse
from pathlib import Path

from headcount.cli.loading import add_run_arguments, load_run
from headcount.data.text import one_line
from headcount.errors import UserError
from headcount.storage import write_bytes

MAX_PIECES = 200
FORMATS = (".html", ".png", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("sentence", metavar="SENTENCE")
    parser.add_argument("--target", metavar="SENTENCE", help="a translation to read, in place of the model's own")
    parser.add_argument("--site", help="only encoder, decoder or cross")
    parser.add_argument("--layer", type=int, metavar="N", help="only this layer, counted from 1")
    parser.add_argument("--out", type=Path, metavar="FILE", help=".html, .png or .pdf; RUN/attention.html by default")


def run(args: argparse.Namespace) -> None:
    out = args.out or Path(args.run) / "attention.html"
    if out.suffix.lower() not in FORMATS:
        raise UserError(f"--out {out} must end in {', '.join(FORMATS[:-1])} or {FORMATS[-1]}")
    texts = {"the sentence": args.sentence} | ({} if args.target is None else {"--target": args.target})
    for name, text in texts.items():
        if not one_line(text):
            raise UserError(f"{name} is blank")
        if text != text.encode(errors="replace").decode():
            raise UserError(f"{name} is not valid UTF-8; check the terminal's encoding")
    translator = load_run(args)
    encoded = translator.tokenizer.encode([one_line(text) for text in texts.values()])
    for name, ids in zip(texts, encoded, strict=True):
        if len(ids) > MAX_PIECES:
            raise UserError(f"{name} has {len(ids):,} pieces, and a map holds {MAX_PIECES}; give a shorter one")

    from headcount.analysis.map_figure import draw_maps
    from headcount.analysis.map_page import render_page
    from headcount.analysis.maps import attention_maps

    source_ids, target_ids = encoded if args.target else (encoded[0], translator.decode(encoded)[0].ids)
    sites = attention_maps(translator, source_ids, target_ids)
    if args.site is not None:
        if args.site not in sites:
            raise UserError(f"this run has no attention at --site {args.site}; choose from {', '.join(sites)}")
        sites = {args.site: sites[args.site]}
    if args.layer is not None:
        deepest = max(max(maps.layers) for maps in sites.values())
        sites = {
            site: maps._replace(layers={args.layer: maps.layers[args.layer]})
            for site, maps in sites.items()
            if args.layer in maps.layers
        }
        if not sites:
            raise UserError(f"--layer {args.layer} is out of range; choose from 1 to {deepest}")
    source, target = map(one_line, translator.tokenizer.decode([source_ids, target_ids]))
    if out.suffix.lower() == ".html":
        write_bytes(out, render_page(sites, source, target).encode())
    else:
        draw_maps(sites, out)
    print(target, f"Maps: {out}", sep="\n")
