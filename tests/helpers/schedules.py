"""Schedules of the kinds that libraries use, with operands for them."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16

# For f16 operands on an H100, with K = 1002.
LIBRARY_ORDERS = {
    "one accumulator": {},
    "short instruction": {"atom": "SM75_16x8x8_F32F16F16F32"},
    "parts": {"split_every": 320},
    "parts of a few loads": {"split_every": 104},
    "leftover first": {"leftover_first": 64},
    "narrow parts": {"split_every": 128, "part_type": "f16", "leftover_first": 32},
    "narrow total": {"split_every": 512, "total_type": "f16"},
    "stripes": {"stripes": 2, "stripe_length": 32},
    "stripes in parts": {"split_every": 256, "stripes": 2, "stripe_length": 32},
    "parts in pairs": {"split_every": 128, "join": "pairs"},
    "lanes": {"type": "f32", "stripes": 32, "stripe_length": 4, "join": "halves"},
}


def normal(seed, *shapes, dtype=np.float16):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def same_bits(x, y):
    return x.dtype == y.dtype and x.shape == y.shape and x.tobytes() == y.tobytes()


def cancelling(seed, m, n, k, dtype):
    """A and B whose products cancel in pairs within each 256 of K, so that even a 16-bit result shows the order."""
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((m, k)) * 2, rng.standard_normal((k, n)) * 2
    for start in range(0, k, 256):
        ks = start + rng.permutation(min(256, k - start) // 2 * 2)
        first, second = ks.reshape(2, -1)
        a[:, second], b[second] = a[:, first], -b[first]
    a[:, k - k % 2 :] = 0
    a[::4] = rng.standard_normal(a[::4].shape)
    return a.astype(np.float32).astype(dtype), b.astype(np.float32).astype(dtype)


def random_call(seed, rows=0, columns=0):
    """Operands and keywords for `gemm`, with a random mixture of a schedule's options."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    m, n, k = int(rng.integers(1, 7)), int(rng.integers(1, 7)), int(rng.integers(1, 300))
    m, n = m + rows, n + columns
    kind = pick("half", "half", "pieces", "plain", "fp8", "int8", "half accumulator")
    dtype = {"pieces": np.float32, "plain": np.float32, "fp8": ml_dtypes.float8_e4m3fn, "int8": np.int8}
    spread = 2.0 ** rng.integers(-3, 3, (k, 1)) if kind != "int8" else 30
    a, b = (
        (rng.standard_normal((k, lines)) * spread + pick(0, 0, 1)).astype(dtype.get(kind, np.float16))
        for lines in (m, n)
    )
    call = {"a": a.T, "b": b, "arch": pick("H100", "MI300X") if kind == "half" else "H100"}
    call |= {"pieces": {"type": pick("tf32x3", "bf16x3", "bf16x6", "bf16x9")}, "plain": {"type": "f32"}}.get(kind, {})
    call |= {"accumulator": "f16"} if kind == "half accumulator" else {}
    call |= pick({}, {"split_k": 3}, {"split_every": 40}, {"promote_every": 64}, {"split_k": 2, "promote_every": 32})
    if kind in ("fp8", "int8"):
        blocks = pick(1, (k + 63) // 64) if k > 128 else 1
        call["scale_a"], call["scale_b"] = (
            rng.uniform(0.1, 9, x).astype(np.float32) for x in ((m, blocks), (blocks, n))
        )
        call |= pick({}, {"scale_first": "a"}, {"scale_first": "both"})
    else:
        call |= pick({}, {}, {"leftover_first": 32}, {"k_order": (0, 2, 1, 3)})
        call |= pick({}, {}, {"stripes": 2}, {"stripes": 3, "stripe_length": 4})
    if call.keys() & {"split_k", "split_every", "promote_every", "stripes"}:
        call |= pick({}, {"join": "pairs"}, {"join": "halves"})
        call |= pick({}, {}, {"part_type": "bf16"}, {"total_type": "bf16"}) if kind != "int8" else {}
        call |= pick({}, {}, {"each": {"split_every": 24}})
    call |= pick({}, {"c": rng.standard_normal((m, n)).astype(np.float16)})
    call |= pick({}, {}, {"bias": rng.standard_normal(n).astype(np.float32)})
    call |= pick({}, {}, {"alpha": 0.3}, {"alpha": -1.7, "beta": 0.7, "fuse": pick("alpha", "beta", "nothing")})
    return call | pick({}, {}, {"out_type": "bf16"}, {"out_type": "bf16", "product_type": "bf16"})
