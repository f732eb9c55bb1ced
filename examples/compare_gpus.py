"""One bf16 GEMM as several GPUs compute it, and where they differ. It needs no GPU."""

import numpy as np

from mmaengine import convert, explain, gemm, plan_gemm, to_bits

a, b = convert(np.random.default_rng(0).normal(size=(2, 256, 256)), "bf16")
h100 = gemm(a, b, arch="H100")

print(f"{'GPU':8}{'evidence':11}{'D[0,0]':13}{'bits':12}differs from H100 in")
for gpu in ("H100", "B200", "A100", "MI250", "MI300X", "RDNA3", "RDNA4", "B580"):
    d = gemm(a, b, arch=gpu)
    differing = np.mean(to_bits(d) != to_bits(h100))
    evidence = plan_gemm(a, b, arch=gpu).evidence
    print(f"{gpu:8}{evidence:11}{d[0, 0]:<13.8g}{to_bits(d)[0, 0]:<#12x}{differing:.0%} of outputs")

print()
print(explain(a, b, between=("H100", "MI300X")))
