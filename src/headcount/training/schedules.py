"""Learning-rate schedules (section 5.3): the share of `optimizer.lr` at each update, counted from 1."""

import math


class Schedule:
    def __init__(self, steps: int, warmup: float) -> None:
        if warmup < 0:
            raise ValueError(f"schedule.warmup={warmup} is negative")
        self.steps = steps
        self.warmup = warmup if warmup >= 1 else warmup * steps

    def __call__(self, step: int) -> float:
        return step / self.warmup if step < self.warmup else self.decay(step)

    def decay(self, step: int) -> float:
        raise NotImplementedError


class InverseSqrt(Schedule):
    """Equation 3, divided by its peak."""

    def decay(self, step: int) -> float:
        # Without warm-up the rate holds for the paper's share of the budget, so that only the warm-up differs.
        return min(1.0, math.sqrt((self.warmup or 0.04 * self.steps) / step))


class Linear(Schedule):
    """Down to zero just after the last update."""

    def decay(self, step: int) -> float:
        return min(1.0, (self.steps + 1 - step) / (self.steps + 1 - self.warmup))
