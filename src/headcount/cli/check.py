import argparse

from headcount.cli.launching import add_override_arguments
from headcount.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_override_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from headcount.config.compose import compose

    config = compose(args.overrides, args.config_dir)

    from headcount.contracts.checks import check_contracts, describe
    from headcount.hardware import best_accelerator

    device = config["trainer"]["accelerator"]
    if device == "cuda" != best_accelerator():
        raise UserError("trainer.accelerator=cuda, but torch sees no GPU")
    failed = False
    try:
        for name, promise, failure in check_contracts(config, best_accelerator() if device == "auto" else device):
            print(f"{'FAILED' if failure else 'ok':<7}{name:<10}{promise}", flush=True)
            if failure:
                print(f"{'':<17}{failure}")
                failed = True
    except (UserError, OSError):
        raise
    except Exception as error:
        raise UserError(f"the model cannot be built: {describe(error)}") from None
    return int(failed)
