"""Operations that combine the elements along axes."""

import numpy as np
import torch

from numerics.cases.table import Table

table = Table()
add, floats, integers = table.add, table.floats, table.integers

SPECIAL = np.array(
    [[1, np.nan, 3, np.nan], [-np.inf] * 4, [2, np.inf, 0, np.inf], [0, 7, 7, -1], [-5, -4, -4, -6]], "f4"
)

for kind, function in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}.items():
    operands = {
        f"{''.join(map(str, axes))}": (floats(3, 5, 19), axes) for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]
    }
    operands |= {"unit": (floats(3, 1), (1,)), "negative": (floats(3, 9, high=-1), (1,)), "special": (SPECIAL, (1,))}
    if kind != "mean":
        operands |= {"i64": (integers(4, 19) * 2**40, (1,)), "i32": (integers(19, 4, dtype=np.int32), (0,))}
    for name, (operand, axes) in operands.items():
        add(
            f"{kind}_{name}",
            lambda g, x, k=kind, a=axes: g.reduce(k, x, a),
            lambda x, f=function, a=axes: f(x, a),
            operand,
            differentiable=name != "special",
        )
    # Each element stands three times, and the copies must share its gradient.
    add(
        f"{kind}_ties",
        lambda g, x, k=kind: g.reduce(k, g.broadcast(x, (3, 4, 5)), (0, 2)),
        lambda x, f=function: f(x.expand(3, 4, 5), (0, 2)),
        floats(4, 5),
    )
    add(
        f"{kind}_constant",
        lambda g, k=kind: g.reduce(k, g.full((3, 4), 2), (1,)),
        lambda f=function: f(torch.full((3, 4), 2.0), 1),
    )

for name, operand in {"f32": floats(5, 19), "i64": integers(5, 19), "special": SPECIAL}.items():
    for axis in (0, 1):
        build, reference = lambda g, x, a=axis: g.argmax(x, a), lambda x, a=axis: x.argmax(a)
        add(f"argmax_{axis}_{name}", build, reference, operand, differentiable=False)

for name, operand in {"f32": floats(3, 5, 19), "i64": integers(3, 5, 19)}.items():
    for axis in (0, 1, 2):
        add(f"scan_{axis}_{name}", lambda g, x, a=axis: g.scan(x, a), lambda x, a=axis: x.cumsum(a), operand)
        add(
            f"scan_reverse_{axis}_{name}",
            lambda g, x, a=axis: g.scan(x, a, reverse=True),
            lambda x, a=axis: x.flip(a).cumsum(a).flip(a),
            operand,
        )


def argsort(x, descending):
    order = x.argsort(dim=-1, descending=descending, stable=True)
    return order, order.argsort()


KEYS = {
    "special": np.concatenate([SPECIAL, np.array([[0.0, -0.0, -np.nan, 0.0]], "f4")]),
    "unit": floats(2, 1),
    "long": floats(2, 300).round(1),
    "i64": integers(129) * 2**40,
    "i32": integers(2, 2, 70, dtype=np.int32),
}
for name, keys in KEYS.items():
    for descending in (False, True):
        add(
            f"argsort_{name}{'_descending' * descending}",
            lambda g, x, d=descending: g.argsort(x, d),
            lambda x, d=descending: argsort(x, d),
            keys,
            differentiable=False,
        )
