"""Multiplication in the base field of BLS12-381 on u8 matrix atoms, checked against Python's integers.

    python examples/bls12_381.py [--backend nvidia] [--arch gfx1100]

A number is a row of 48 bytes. Multiplying by y is then a matrix product with shifted copies of y's bytes.
"""

import argparse
import random

import numpy as np

from mmaengine import MMAEngineError, gemm, get_backend, plan_gemm

P = 0x1A0111EA397FE69A4B1BA7B6434BACD764774B84F38512BF6730D2A0F6B0F6241EABFFFEB153FFFFB9FEFFFFFFFFAAAB
LIMBS = 48
R = 256**LIMBS


def to_limbs(numbers):
    return np.array([list(number.to_bytes(LIMBS, "little")) for number in numbers], np.uint8)


def from_limbs(limbs):
    return [int.from_bytes(row.tobytes(), "little") for row in limbs.reshape(-1, LIMBS)]


def shifted(y):
    """(..., 48, 96): row i is y times 256^i."""
    matrix = np.zeros((*y.shape[:-1], LIMBS, 2 * LIMBS), np.uint8)
    for i in range(LIMBS):
        matrix[..., i, i : i + LIMBS] = y
    return matrix


def carried(sums):
    """Column sums as bytes, and what is carried out of the top."""
    limbs, carry = np.empty(sums.shape, np.uint8), 0
    for i in range(sums.shape[-1]):
        carry, limbs[..., i] = np.divmod(sums[..., i] + carry, 256)
    return limbs, carry


def montgomery(x, y, **options):
    """x y / R mod P for every row of x and every y: three matrix products, the last added to the first."""
    modulus, inverse, complement = to_limbs([P, -pow(P, -1, R) % R, R - P])
    product = gemm(x, shifted(y), **options)
    low, _ = carried(product[..., :LIMBS])
    quotient, _ = carried(gemm(low, shifted(inverse)[:, :LIMBS], **options))
    total = carried(gemm(quotient, shifted(modulus), product, **options))[0][..., LIMBS:]
    reduced, too_large = carried(total.astype(np.int32) + complement)
    return np.where(too_large[..., None], reduced, total)


def multiply(x, y, **options):
    """(len(y), len(x), 48): every x times every y, modulo P."""
    return montgomery(montgomery(x, y, **options), to_limbs([R * R % P])[0], **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--arch", help="by default the card's own, or else several")
    args = parser.parse_args()
    own = args.arch or get_backend(args.backend).device().arch
    rng = random.Random(0)
    numbers = [0, 1, 2, P - 1, P - 2, (P + 1) // 2, 2**380, 2**376 - 1] + [rng.randrange(P) for _ in range(16)]
    limbs = to_limbs(numbers)
    for arch in [own] if own else ["H100", "gfx1100", "pvc"]:
        atom = plan_gemm(limbs, limbs.T, arch=arch)
        products = from_limbs(multiply(limbs, limbs, atom=atom, backend=args.backend))
        if products != [x * y % P for y in numbers for x in numbers]:
            raise SystemExit(f"{atom.name} on {arch} differs from Python's integers.")
        print(f"{arch:8} {atom.name:26} {atom.evidence:10} {len(products)} products equal Python's")


if __name__ == "__main__":
    try:
        main()
    except MMAEngineError as error:
        raise SystemExit(f"error: {error}") from None
