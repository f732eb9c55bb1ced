"""What `audit` and `capture` give."""

from collections import Counter

from ..support import share
from .checks import Checks
from .profile import Kernel
from .report import Report


class Audit:
    """True if every output that was recomputed has the bits that it should. Counts are by operator and shapes."""

    def __init__(self, emulation: Report, checks: Checks, kernels: dict[str, Kernel | None]) -> None:
        self.emulation, self._checks, self._kernels = emulation, checks, kernels
        self.outputs = 0  # of all calls, whether they were recomputed or not

    @property
    def checked(self) -> Counter[str]:
        return self._checks.settled()[0]

    @property
    def wrong(self) -> Counter[str]:
        """Outputs of a kernel that is known."""
        return self._differing(is_known=True)

    @property
    def unexplained(self) -> Counter[str]:
        """Outputs of one that follows no known order."""
        return self._differing(is_known=False)

    def _differing(self, is_known: bool) -> Counter[str]:
        counts = self._checks.settled()[1]
        return Counter({key: n for key, n in counts.items() if (self._kernels.get(key) is not None) == is_known})

    def __bool__(self) -> bool:
        return bool(self.checked) and not (self.wrong or self.unexplained)

    def __repr__(self) -> str:
        outputs = f"{self.checked.total():,} of {self.outputs:,} outputs"
        lines = [f"Recomputed as {self.emulation.arch}: {outputs}, of {len(self.checked):,} operators."]
        headings = "Wrong bits:", "No known order gives these bits, so the kernel is wrong or of a new kind:"
        for heading, counts in zip(headings, (self.wrong, self.unexplained), strict=True):
            lines += [heading] if counts else []
            lines += [f"  {key}: {share(count, self.checked[key], 'output')}" for key, count in counts.items()]
        return "\n".join([*lines, *(["No bit differs."] if self else []), *self.emulation.gaps()])
