"""Attention whose two matrix products run on matrix atoms, against a softmax with a known answer.

python examples/attention.py [--backend nvidia] [--arch MI300X] [--type bf16]
"""

import argparse

import numpy as np

from mmaengine import MMAEngineError, convert, gemm, get_backend, plan_gemm

EXPECTED = np.array([1, 3, 5, 7]) / 16
TOLERANCE = 0.0015


def attention(queries, keys, values, **options):
    """As in FlashAttention, weights are rounded to the operand type first, and divided by their sum last."""
    options["rounding"] = "nearest_even"
    scores = gemm(queries, keys.T, **options) / np.sqrt(queries.shape[1], dtype=np.float32)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    with_ones = np.hstack([values, np.ones((len(values), 1))])  # the last column sums the weights
    totals = gemm(weights, with_ones, **options)
    return totals[:, :-1] / totals[:, -1:]


def known_case(type):
    """One query whose scores are log 1, 3, 5 and 7, and values that pass the softmax through."""
    rest, parts = np.log([1.0, 3, 5, 7]), []
    for _ in range(4):  # a narrow type holds a score as a sum of parts
        parts.append(convert(rest, type).astype(np.float64))
        rest = rest - parts[-1]
    return np.full((1, 4), 2.0), np.stack(parts, 1), np.eye(4)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--arch", help="by default the card's own, or else several")
    parser.add_argument("--type", default="f16")
    args = parser.parse_args()
    own = args.arch or get_backend(args.backend).device().arch
    queries, keys, values = known_case(args.type)
    errors = []
    for arch in [own] if own else ["A100", "H100", "MI300X", "gfx1100", "pvc"]:
        atom = plan_gemm(queries, keys.T, arch=arch, type=args.type)
        (softmax,) = attention(queries, keys, values, atom=atom, backend=args.backend)
        errors.append(abs(softmax - EXPECTED).max())
        print(f"{arch:8} {atom.name:31} {atom.evidence:10} {softmax.round(5)} off by {errors[-1]:.1e}")
    if not np.max(errors) <= TOLERANCE:
        raise SystemExit(f"Expected {EXPECTED} within {TOLERANCE}.")
    print(f"Backend {args.backend} gives {EXPECTED} within {TOLERANCE}.")


if __name__ == "__main__":
    try:
        main()
    except MMAEngineError as error:
        raise SystemExit(f"error: {error}") from None
