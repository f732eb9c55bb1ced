"""Whole models under `emulate`, on one core, beside the square GEMM. Their weights are random.

`python -m benchmarks.models FOLDER gpt2:float16 ...` writes each one's profile and digests into the folder where there
is a GPU. Anywhere, it then replays them on the CPU. tests/recordings/h100-models holds such files.
"""

import json
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer

from mmaengine import gemm
from mmaengine.torch import capture, emulate
from tests.helpers.models import digest, logits_of, seeded_model

from .common import Row, threads


def _best(work: Callable[[], object], runs: int, device: torch.device | str) -> float:
    """In seconds: on the CPU, those of the process."""
    clock = time.process_time if str(device) == "cpu" else time.perf_counter
    return min(timeit.repeat(work, timer=clock, repeat=runs, number=1))


def square_rate(arch: str, size: int, device: str = "cpu") -> float:
    a, b = torch.randn(2, size, size, device=device).bfloat16()
    return size**3 / _best(lambda: gemm(a, b, arch=arch)[0, 0].item(), 5, device) / 1e9


def emulated_rate(arch: str, work: Callable[[], object], runs: int, device: torch.device, masked: int = 0) -> float:
    """The best of some runs, in GMAC/s. `masked` multiply-adds of each do not count."""
    with torch.no_grad(), emulate(arch, strict=True) as report:
        seconds = _best(work, runs, device)
    return (report.multiply_adds / runs - masked) / seconds / 1e9


def prefill_rate(arch: str, model: Any, length: int) -> float:
    """With the logits of every token."""
    tokens, sizes = torch.randint(1000, (1, length), device=model.device), model.config
    masked = sizes.num_hidden_layers * sizes.hidden_size * length * (length - 1)
    return emulated_rate(arch, lambda: model(tokens).logits[0, 0, 0].item(), 2, model.device, masked)


def decoding_rate(model: Any, batch: int) -> float:
    tokens = torch.randint(1000, (batch, 128))
    with torch.no_grad():
        cache = model(tokens[:1], logits_to_keep=1).past_key_values
    cache.batch_repeat_interleave(batch)
    return emulated_rate("H100", partial(model, tokens[:, :1], past_key_values=cache), 8, model.device)


def convolutions_rate(model: Any, images: torch.Tensor, arch: str = "H100") -> float:
    """Of each convolution of the model, on the input that it really gets."""
    calls = []
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(lambda layer, x: calls.append((layer, *x))) for layer in layers]
    with torch.no_grad():
        model(images)
    for hook in hooks:
        hook.remove()
    return emulated_rate(arch, lambda: [layer(x) for layer, x in calls][-1].flatten()[0].item(), 4, model.device)


def _rates() -> Iterator[tuple[str, float, float | None]]:
    model = seeded_model("llama", "bfloat16", True)
    yield "SmolLM2-135M, prefill of 512 tokens", prefill_rate("H100", model, 512), 0.7
    yield "SmolLM2-135M, decoding", decoding_rate(model, 1), 0.2
    yield "SmolLM2-135M, decoding a batch of 4", decoding_rate(model, 4), None
    model, image = seeded_model("resnet", "bfloat16", True), torch.randn(1, 3, 224, 224).bfloat16()
    yield "ResNet-50's convolutions", convolutions_rate(model, image), 0.7
    yield "ResNet-50, whole", emulated_rate("H100", partial(model, image), 4, model.device), None
    last = model.to(memory_format=torch.channels_last)
    yield "ResNet-50's convolutions, channels last", convolutions_rate(last, image), 0.7


def rows() -> Iterator[Row]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with threads(1):
        for work, rate, target in _rates():
            yield f"{work}; H100 bf16 1024^3", rate, square_rate("H100", 1024), "GMAC/s", target
    torch.set_num_threads(before)


def main(folder: Path, cases: list[str], full: bool = True) -> None:
    for case in cases:
        name, dtype = case.split(":")
        model, stem = seeded_model(name, dtype, full), folder / f"{name}-{dtype}-{'full' if full else 'small'}"
        profile, digests, real = stem.with_suffix(".yaml"), stem.with_suffix(".json"), None
        if torch.cuda.is_available():
            real = logits_of(name, model.cuda(), full)
            digests.write_text(json.dumps(list(map(digest, real))) + "\n")
            with capture(profile) as audit:
                logits_of(name, model, full)
            print(audit)
        start = time.perf_counter()
        with emulate(profile=profile) as report:
            ours = logits_of(name, model.cpu(), full)
        rate = report.multiply_adds / (time.perf_counter() - start) / 1e9
        same = [digest(x) == y for x, y in zip(ours, json.loads(digests.read_text()), strict=True)]
        line = f"{stem.name}: {sum(same)} of {len(same)} steps have every bit, at {rate:.2f} GMAC/s"
        if real:
            wrong = sum(int((x != y).sum()) for x, y in zip(ours, real, strict=True))
            line += f"; {wrong:,} of {sum(x.numel() for x in real):,} logits differ"
        print(line, *report.not_in_profile, *report.gaps(), sep="\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
