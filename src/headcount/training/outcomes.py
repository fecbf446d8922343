"""The ways in which a run ends early without being at fault."""


class Diverged(Exception):
    """The loss or the weights stopped being finite. Training again would end the same way."""


class Interrupted(Exception):
    """A signal asked the run to stop, and it has saved a checkpoint."""
