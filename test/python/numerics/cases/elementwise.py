"""Operations on each element alone."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from numerics.cases.table import Table

table = Table()
add, floats, integers, mask = table.add, table.floats, table.integers, table.mask

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, 1.5, 2.5, -0.5, -1, 1e-6, -1e-6, 30, -30, 200, -200], "f4")
SPECIAL_PAIRS = [grid.copy() for grid in np.meshgrid(SPECIAL[:10], SPECIAL[:10])]


def unary(name):
    return lambda g, x: g.unary(name, x)


def binary(name):
    return lambda g, x, y: g.binary(name, x, y)


for name in "neg abs relu tanh sigmoid erf sin cos atan exp expm1 floor round log log1p sqrt".split():
    low = 0.1 if name in ("log", "log1p", "sqrt") else -3
    add(name, unary(name), getattr(torch, name), floats(3, 19, low=low, high=3))
    add(f"{name}_special", unary(name), getattr(torch, name), SPECIAL, differentiable=False)
add("gelu", unary("gelu"), F.gelu, floats(3, 19, low=-5, high=5))
add("gelu_tanh", unary("gelu tanh"), partial(F.gelu, approximate="tanh"), floats(3, 19, low=-5, high=5))
add("gelu_tails", unary("gelu"), F.gelu, SPECIAL[3:])
add("gelu_tanh_tails", unary("gelu tanh"), partial(F.gelu, approximate="tanh"), SPECIAL[3:])
add("tanh_tails", unary("tanh"), torch.tanh, SPECIAL[3:])
add("sigmoid_tails", unary("sigmoid"), torch.sigmoid, SPECIAL[3:])
add("detach", unary("detach"), torch.detach, floats(5), differentiable=False)
add("checkpoint", unary("checkpoint"), torch.clone, floats(5))
add("scalar", lambda g, x, y: g.unary("tanh", x) * y, lambda x, y: x.tanh() * y, floats(), floats())

ARITHMETIC = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "max": torch.maximum, "min": torch.minimum}
for name, reference in {**ARITHMETIC, "div": torch.div}.items():
    add(name, binary(name), reference, floats(3, 19), floats(3, 19, low=0.3))
    add(f"{name}_same", lambda g, x, name=name: g.binary(name, x, x), lambda x, f=reference: f(x, x), floats(7))
    add(f"{name}_special", binary(name), reference, *SPECIAL_PAIRS, differentiable=False)
    # The constants that folding looks for.
    for constant in (0.0, 1.0) if name != "div" else (1.0, 3.0):
        add(
            f"{name}_right_{constant:g}",
            lambda g, x, name=name, c=constant: g.binary(name, x, c),
            lambda x, f=reference, c=constant: f(x, torch.full_like(x, c)),
            floats(5),
        )
        add(
            f"{name}_left_{constant:g}",
            lambda g, x, name=name, c=constant: g.binary(name, g.full(x.shape, c), x),
            lambda x, f=reference, c=constant: f(torch.full_like(x, c), x),
            floats(5, low=0.3),
        )


def add_quantize(name, dtype):
    """On every number of the format, the ties between them, and what lies beside and beyond those."""
    exact = torch.arange(256, dtype=torch.uint8).view(dtype).float().nan_to_num(0, 0, 0).unique()
    ties = (exact[1:] + exact[:-1]) / 2
    values = np.concatenate([exact, ties, ties * 1.001, ties * 0.999, 2 * exact[[0, -1]], SPECIAL])
    largest = torch.finfo(dtype).max
    for scale in (0.0, 0.25, 2.0**20):
        add(
            f"quantize_{name}_{int(4 * scale)}",
            lambda g, x, s=scale: g.binary(f"quantize {name}", x, s),
            lambda x, s=scale: (x / s).clamp(-largest, largest).to(dtype).double() * s if s else x,
            values * np.float32(scale or 1),
            differentiable=False,
        )


add_quantize("f8E4M3FN", torch.float8_e4m3fn)
add_quantize("f8E5M2", torch.float8_e5m2)

add("pow", binary("pow"), torch.pow, floats(3, 19, low=0.2), floats(3, 19))
whole_exponents = integers(19, low=-3, high=4).astype("f4")
add("pow_negative_base", binary("pow"), torch.pow, floats(19), whole_exponents, differentiable=False)
for exponent in (0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5):
    base = floats(9, low=0.3) * (np.float32(-1) ** np.arange(9, dtype="f4") if exponent % 1 == 0 else 1)
    add(f"pow_{exponent}", lambda g, x, e=exponent: g.binary("pow", x, e), lambda x, e=exponent: x**e, base)


def divide(x, y):
    """PyTorch traps on the two divisors that have a result of their own here."""
    quotient = torch.div(x, y.where((y != 0) & (y != -1), 1), rounding_mode="trunc")
    return torch.where(y == 0, 0, torch.where(y == -1, -x, quotient))


for suffix, dtype in {"i64": np.int64, "i32": np.int32}.items():
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max, -7, -2, -1, 0, 1, 3, 7], dtype)
    pairs = [grid.copy() for grid in np.meshgrid(edges, edges)]
    for name, reference in {"neg": torch.neg, "abs": torch.abs, "not": torch.bitwise_not}.items():
        add(f"{name}_{suffix}", unary(name), reference, edges)
    bitwise = {"and": torch.bitwise_and, "or": torch.bitwise_or, "xor": torch.bitwise_xor}
    for name, reference in {**ARITHMETIC, **bitwise, "div": divide}.items():
        add(f"{name}_{suffix}", binary(name), reference, *pairs)

add("not_i1", unary("not"), torch.logical_not, mask(19))
for name in ("and", "or", "xor"):
    add(f"{name}_i1", binary(name), getattr(torch, f"logical_{name}"), mask(19), mask(19))

for predicate in ("eq", "ne", "lt", "le", "gt", "ge"):
    build, reference = lambda g, x, y, p=predicate: g.compare(p, x, y), getattr(torch, predicate)
    add(f"compare_{predicate}", build, reference, *SPECIAL_PAIRS, differentiable=False)
    add(f"compare_{predicate}_i64", build, reference, integers(19, low=-2, high=2), integers(19, low=-2, high=2))

for suffix, make in {"f32": floats, "i64": integers, "i1": mask}.items():
    add(f"select_{suffix}", lambda g, *operands: g.select(*operands), torch.where, mask(3, 7), make(3, 7), make(3, 7))

TORCH_TYPES = {"f32": torch.float64, "i64": torch.int64, "i32": torch.int32, "i1": torch.bool}
CAST_INPUTS = {
    "f32": np.array([-2.75, -1, -0.5, 0, 0.25, 1, 1.5, 1e9], "f4"),
    "i64": np.array([-(2**40), -3, 0, 1, 2, 2**31, 2**32]),
    "i32": np.array([-(2**31), -3, 0, 1, 2], np.int32),
    "i1": np.array([True, False]),
}
for source, operand in CAST_INPUTS.items():
    for target, dtype in TORCH_TYPES.items():
        build, reference = lambda g, x, t=target: g.cast(x, t), lambda x, t=dtype: x.to(t)
        add(f"cast_{source}_{target}", build, reference, operand, differentiable=False)
for target, limits in {"i64": np.iinfo(np.int64), "i32": np.iinfo(np.int32)}.items():
    add(
        f"cast_saturates_{target}",
        lambda g, x, t=target: g.cast(x, t),
        lambda x, limits=limits: torch.tensor([0, limits.max, limits.min, limits.max, limits.min]),
        np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], "f4"),
        differentiable=False,
    )
add("cast_round_trip", lambda g, x: g.cast(g.cast(x, "i32"), "f32") * x, lambda x: x.trunc() * x, floats(19))
