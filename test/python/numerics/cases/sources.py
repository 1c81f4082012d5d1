"""Constants, positions and random numbers."""

import numpy as np
import torch

from numerics import randomness
from numerics.cases.table import SEED, Table

table = Table()
add = table.add


def key(stream):
    return randomness.stream_key(SEED, 1, stream)


CONSTANTS = {
    "f32": table.floats(3, 5),
    "i64": table.integers(2, 3) * 2**40,
    "i32": table.integers(5, dtype=np.int32),
    "i1": table.mask(3, 7),
}
for dtype, array in CONSTANTS.items():
    add(f"constant_{dtype}", lambda g, a=array: g.constant(a), lambda a=array: a)
    add(f"splat_{dtype}", lambda g, t=dtype: g.full((2, 9), 1, t), lambda: np.ones((2, 9)))
add("splat_infinity", lambda g: g.full((3,), -np.inf), lambda: np.full(3, -np.inf))

add("iota_elements", lambda g: g.iota((2, 3, 5)), lambda: np.arange(30).reshape(2, 3, 5))
add("iota_rows", lambda g: g.iota((4, 3), (1, 0), "i32"), lambda: np.arange(4).repeat(3).reshape(4, 3))
add("iota_negative", lambda g: g.iota((4, 3), (-1, 2**33)), lambda: np.arange(3) * 2**33 - np.arange(4)[:, None])

add("key", lambda g: g.key(7), lambda: key(7).astype(np.int64))
POSITIONS = np.concatenate([np.arange(37), table.integers(20, low=2**31, high=2**50)])
for name, reference in {"uniform": randomness.uniform, "normal": randomness.normal}.items():
    add(name, lambda g, p, n=name: g.random(n, g.key(3), p), lambda p, f=reference: f(key(3), p.numpy()), POSITIONS)

for rate in (0.0, 0.1, 0.75):
    factors = torch.from_numpy(randomness.dropout_factors(key(2), np.arange(105).reshape(3, 5, 7), rate))
    add(f"dropout_{rate}", lambda g, x, r=rate: g.dropout(x, r, 2), factors.mul, table.floats(3, 5, 7))
