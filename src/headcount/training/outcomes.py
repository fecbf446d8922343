"""The ways in which a run ends early without being at fault."""


class Diverged(Exception):
    """The loss or the weights stopped being finite. Training again would end the same way."""


class Interrupted(BaseException):
    """A signal asked the run to stop. Like KeyboardInterrupt, it passes through `except Exception`."""
