"""`headcount report FOLDER`."""

import argparse
from pathlib import Path

from headcount.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="runs/studies/<name>, or experiments/<name>")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where to write the report (default: FOLDER/report, or runs/reports/<name> for shipped results)",
    )
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DEST",
        help="also write the results, compact and without corpus text, and the main figure to DEST/results",
    )
    parser.add_argument("--add", action="store_true", help="keep the runs that DEST holds, and add the others")


def run(args: argparse.Namespace) -> None:
    from headcount.report.build import export, with_exported, write_report
    from headcount.report.terminal import show

    if args.add and not args.export:
        raise UserError("--add needs --export DEST, the results to add to")
    report = write_report(args.folder, args.out)
    if args.add:
        report = with_exported(report, args.export)
    if args.export:
        print(f"Exported to {export(report, args.export)}\n")
    show(report)
