"""Prints the tables of docs/performance.md: python -m benchmarks [cpu] [untuned] [nvidia] [gpu]."""

import sys
from importlib import import_module

from mmaengine import MMAEngineError, get_backend

SUITES = {"cpu": "cpu", "untuned": "cpu", "nvidia": "nvidia", "gpu": "gpu"}  # and the backend that each needs


def main() -> None:
    for suite in sys.argv[1:] or SUITES:
        if suite not in SUITES:
            sys.exit(f"Unknown suite {suite!r}. Known: {', '.join(SUITES)}.")
        try:
            device = get_backend(SUITES[suite]).device()
        except MMAEngineError as error:
            print(f"\n{suite}: skipped. {error}")
            continue
        print(
            f"\n{suite}: {device.name}\n\n| Work | Ours | Beside | Unit | Ratio | Target |\n|---|--:|--:|---|--:|--:|"
        )
        for work, ours, peer, unit, target in import_module(f".{suite}", __package__).rows():
            beside, ratio = (f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in (peer, ours / peer))
            verdict = "" if target is None else f"{target:g}" + ", missed" * (ours / peer < target)
            print(
                f"| {work} | {ours:{',.0f' if ours >= 100 else '.3g'}} | {beside} | {unit} | {ratio} | {verdict} |",
                flush=True,
            )


main()
