import argparse

from headcount.cli.launching import add_launch_arguments, launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a shipped study, such as quickstart or heads, or a study file")
    parser.add_argument("--arms", metavar="A,B", help="only these arms; an arm's first word will do")
    parser.add_argument("--seeds", metavar="1,2", help="these seeds in place of the study's")
    add_launch_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from headcount.study.spec import read_study

    return launch(read_study(args.study).narrowed(args.overrides, args.arms, args.seeds), args, report=True)
