"""How much of a model's convolutions and attention an audit recomputes. All is counted in multiply-adds."""

import numpy as np

_SAMPLE = 1 << 31  # on a GPU, anything smaller takes about as long
_EARNED = 1 / 16384  # of the model's own, which run over a hundred times as fast
_RESERVE = 16  # samples. With less credit than this, calls are drawn by lot.


class Budget:
    def __init__(self) -> None:
        self._credit = 4.0 * _RESERVE * _SAMPLE
        self._seen: set[str] = set()

    def earn(self, multiply_adds: int) -> None:
        self._credit += multiply_adds * _EARNED

    def share(self, name: str, multiply_adds: int, can_be_cut: bool, rng: np.random.Generator) -> float:
        """Of one call's outputs. The first call of each operator and shape is never passed over."""
        self.earn(multiply_adds)
        cost = _SAMPLE if can_be_cut else max(multiply_adds, _SAMPLE)
        if name not in self._seen:
            self._seen.add(name)
        elif rng.random() * _RESERVE * cost < self._credit:
            self._credit -= cost
        else:
            return 0
        return cost / max(multiply_adds, 1)
