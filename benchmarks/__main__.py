"""Prints the tables of docs/performance.md."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from mmaengine import MMAEngineError, get_backend

SUITES = {"cpu": "cpu", "untuned": "cpu", "nvidia": "nvidia", "gpu": "gpu", "x86": "x86"}  # each with its backend
SUITES |= {"shapes": "cpu", "models": "cpu", "gpu_models": "gpu", "attention": "cpu"}
SUITES |= {"schedules": "cpu", "gpu_schedules": "gpu", "features": "cpu", "calls": "nvidia"}


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def main(
    suites: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(SUITES)}; by default, all.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="Keep each side's best of so many runs, on a noisy machine.")] = 1,
) -> None:
    for suite in suites or SUITES:
        if suite not in SUITES:
            raise typer.BadParameter(f"Unknown suite {suite!r}. Known: {', '.join(SUITES)}.")
        try:
            device = get_backend(SUITES[suite]).device()
        except MMAEngineError as error:
            print(f"\n{suite}: skipped. {error}")
            continue
        print(f"\n{suite}: {device.name}\n")
        print("| Work; beside what | Ours | Beside | Unit | Ratio |\n|---|--:|--:|---|--:|", flush=True)
        rows = import_module(f".{suite}", __package__).rows
        earlier = [list(rows()) for _ in range(runs - 1)]
        for same_rows in zip(rows(), *earlier, strict=True):
            work, _, _, unit, target = same_rows[0]
            ours, peer = (max(row[side] for row in same_rows) for side in (1, 2))
            print(f"| {work} | {figure(ours)} | {figure(peer)} | {unit} | {figure(ours / peer)} |", flush=True)
            if target is not None and ours / peer < target:
                print(f"below the target of {target:g}: {work}", file=sys.stderr)


typer.run(main)
