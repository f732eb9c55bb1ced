"""Whole models on the GPU: under `emulate` of another, and under `audit` beside the model alone."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

from mmaengine.torch import audit
from tests.helpers.models import seeded_model

from .common import Row, seconds
from .models import convolutions_rate, prefill_rate, square_rate

# The layers, the width, that of the MLP, the heads, those of the keys, and the words.
LLAMAS = {
    "Llama-3.2-1B": (16, 2048, 8192, 32, 8, 128256),
    "Llama-3.1-8B": (32, 4096, 14336, 32, 8, 128256),
}
_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")


def llama(name: str) -> Any:
    """With random weights."""
    config = transformers.LlamaConfig(**dict(zip((*_SIZES, "vocab_size"), LLAMAS[name], strict=True)))
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def prefill(model: Any, batch: int, length: int) -> Callable[[], object]:
    return partial(model, torch.randint(1000, (batch, length), device="cuda"), logits_to_keep=1, use_cache=False)


def decoding(model: Any, batch: int) -> Callable[[], object]:
    """After 512 tokens. Each step is taken back, since cuDNN would build a new kernel for each length."""
    tokens = torch.randint(1000, (batch, 512), device="cuda")
    with torch.no_grad():
        cache = model(tokens, logits_to_keep=1).past_key_values
    return lambda: (model(tokens[:, :1], past_key_values=cache), cache.crop(-1))


def audited(work: str, step: Callable[[], object], target: float | None) -> Row:
    """Once the kernels are identified, and the budget's first credit is spent. Reading the verdict is timed too."""

    def steps(verdict: object = True) -> None:
        for _ in range(4):
            step()
        assert verdict, verdict
        torch.cuda.synchronize()

    with torch.no_grad():
        alone = seconds(steps, 0)
        with audit() as found:
            checked = seconds(partial(steps, found), 0)
    return f"audit, {work}; the model alone", 4 / checked, 4 / alone, "steps/s", target


def rows() -> Iterator[Row]:
    model = llama("Llama-3.2-1B")
    for arch in ("A100", "MI300X"):
        rates = prefill_rate(arch, model, 1024), square_rate(arch, 4096, "cuda")
        yield f"Llama-3.2-1B as {arch}, prefill of 1,024 tokens; its 4096^3", *rates, "GMAC/s", 0.6
    yield audited("Llama-3.2-1B, prefill of 8 x 2,048", prefill(model, 8, 2048), 1 / 1.1)
    yield audited("Llama-3.2-1B, prefill of 4,096", prefill(model, 1, 4096), 1 / 1.1)
    yield audited("Llama-3.2-1B, prefill of 512", prefill(model, 1, 512), 1 / 1.1)
    yield audited("Llama-3.2-1B, decoding", decoding(model, 1), 1 / 1.1)
    yield audited("Llama-3.1-8B, prefill of 4,096", prefill(llama("Llama-3.1-8B"), 1, 4096), 1 / 1.1)
    model, images = seeded_model("resnet", "bfloat16", True).cuda(), torch.randn(32, 3, 224, 224, device="cuda")
    rates = convolutions_rate(model, images.bfloat16(), "A100"), square_rate("A100", 4096, "cuda")
    yield "ResNet-50's convolutions as A100, 32 images; its 4096^3", *rates, "GMAC/s", None
