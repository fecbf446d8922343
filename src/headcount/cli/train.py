import argparse

from headcount.cli.launching import add_launch_arguments, launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep, as in model.heads=1,4,16 seed=1,2,3")
    add_launch_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from headcount.study.spec import from_command_line

    return launch(from_command_line(args.overrides, args.multirun), args, report=args.multirun)
