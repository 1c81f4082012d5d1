"""Contractions, convolutions and pooling."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from numerics.cases.table import Table
from support.graph import Window

table = Table()
add, floats = table.add, table.floats

SIZES = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 7, "l": 3, "u": 1}
EQUATIONS = """
    ik,kj->ij  ik,jk->ij  ki,kj->ij  ki,jk->ji  k,k->  ik,k->i  k,kj->j  i,j->ji  ij,ij->ij  ij,ji->  ij,j->ij  ,i->i
    bik,bkj->bij  bik,jk->bij  bik,bij->kj  bihk,bjhk->bhij  bhij,bjhk->bihk  ikb,jbk->jib  kil,ljk->ij  bkh,kj->bjh
    uk,ku->u  iu,uj->ij
"""
for number, equation in enumerate(EQUATIONS.split()):
    operands = [floats(*(SIZES[letter] for letter in letters)) for letters in equation.split("->")[0].split(",")]
    build = lambda g, x, y, e=equation: g.contract(e, x, y)  # noqa: E731
    add(
        f"contract_{number}_{equation.replace(',', '_').replace('->', '_to_')}",
        build,
        partial(torch.einsum, equation),
        *operands,
    )
add(
    "contract_transposed",
    lambda g, x, y: g.contract("ijk,kl->ijl", g.transpose(x, (1, 2, 0)), g.transpose(y, (1, 0))),
    lambda x, y: x.permute(1, 2, 0) @ y.T,
    floats(3, 3, 3),
    floats(3, 3),
)
add("contract_square", lambda g, x: g.contract("ik,jk->ij", x, x), lambda x: x @ x.T, floats(4, 5))

# Group 2 has no rows, and the large case fills whole panels of the CPU's kernel.
for name, (rows, inner, columns) in {"small": (7, 3, 5), "unit": (1, 1, 1), "large": (90, 40, 70)}.items():
    groups = np.array([0, 1, 3, 3])[table.integers(rows, low=0, high=4)]
    x, y = floats(rows, inner, low=-0.5, high=0.5), floats(rows, columns, low=-0.5, high=0.5)
    add(
        f"grouped_matmul_{name}",
        lambda g, x, w, groups: g.grouped_matmul(x, w, groups),
        lambda x, w, groups: torch.einsum("pk,pkn->pn", x, w[groups]),
        *(x, floats(4, inner, columns), groups),
    )
    add(
        f"grouped_matmul_transposed_{name}",
        lambda g, x, w, groups: g.grouped_matmul(x, w, groups, transposed=True),
        lambda x, w, groups: torch.einsum("pk,pnk->pn", x, w[groups]),
        *(x, floats(4, columns, inner), groups),
    )
    add(
        f"grouped_outer_{name}",
        lambda g, x, y, groups: g.grouped_outer(x, y, groups, 4),
        lambda x, y, groups: torch.einsum("pg,pm,pn->gmn", F.one_hot(groups, 4).double(), x, y),
        *(x, y, groups),
    )


def padded(x, window, value=0.0):
    return F.pad(x, [n for pair in zip(window.low[::-1], window.high[::-1], strict=True) for n in pair], value=value)


def conv(x, kernel, window, groups):
    return getattr(F, f"conv{x.dim() - 2}d")(
        padded(x, window), kernel, None, window.strides, 0, window.dilations, groups
    )


def pool(kind, x, sizes, window):
    if kind == "sum":
        return conv(x, x.new_ones(x.shape[1], 1, *sizes), window, x.shape[1])
    return getattr(F, f"max_pool{x.dim() - 2}d")(padded(x, window, -np.inf), sizes, window.strides, 0, window.dilations)


def pull_back(function, x, grad):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x), x, grad)[0]


def add_convolution(name, image, kernel, window, groups=1):
    output = (image[0], kernel[0], *window.output_sizes(image[2:], kernel[2:]))
    forward = partial(conv, window=window, groups=groups)
    add(f"conv_{name}", lambda g, x, w: g.conv(x, w, window, groups), forward, floats(*image), floats(*kernel))
    add(
        f"conv_input_grad_{name}",
        lambda g, y, w: g.convolution("conv_input_grad", y, w, image, window, groups),
        lambda y, w: pull_back(lambda x: forward(x, w), y.new_zeros(image), y),
        floats(*output),
        floats(*kernel),
    )
    add(
        f"conv_filter_grad_{name}",
        lambda g, x, y: g.convolution("conv_filter_grad", x, y, kernel, window, groups),
        lambda x, y: pull_back(lambda w: forward(x, w), y.new_zeros(kernel), y),
        floats(*image),
        floats(*output),
    )


add_convolution("same", (2, 3, 5, 6), (4, 3, 3, 3), Window((1, 1), (1, 1), (1, 1), (1, 1)))
add_convolution("pointwise", (2, 3, 5, 4), (5, 3, 1, 1), Window((2, 2), (1, 1), (0, 0), (0, 0)))
add_convolution("uneven", (2, 1, 9, 8), (3, 1, 3, 2), Window((2, 3), (2, 1), (2, 0), (1, 3)))
add_convolution("grouped", (2, 4, 5, 5), (6, 2, 2, 3), Window((1, 2), (1, 1), (0, 1), (0, 1)), groups=2)
add_convolution("depthwise", (1, 5, 4, 4), (5, 1, 3, 3), Window((1, 1), (1, 1), (1, 1), (1, 1)), groups=5)
add_convolution("1d", (3, 2, 11), (3, 2, 4), Window((2,), (2,), (3,), (0,)))
add_convolution("3d", (2, 2, 3, 4, 5), (3, 2, 2, 3, 2), Window((1, 2, 1), (1, 1, 2), (1, 1, 0), (0, 1, 1)))

# Few channels, a stride and enough work for two threads: oneDNN's own choice of kernel hangs on this.
SUBSAMPLING = Window((2, 2), (1, 1), (0, 0), (0, 0))
add(
    "conv_filter_grad_thin",
    lambda g, x, y: g.convolution("conv_filter_grad", x, y, (1, 4, 1, 1), SUBSAMPLING),
    lambda x, y: (x[..., ::2, ::2] * y).sum((2, 3), keepdim=True),
    floats(1, 4, 32, 48),
    floats(1, 1, 16, 24) / 16,
)


def add_pooling(name, image, sizes, window):
    output = image[:2] + window.output_sizes(image[2:], sizes)
    for kind in ("max", "sum"):
        forward = partial(pool, kind, sizes=sizes, window=window)
        add(f"pool_{kind}_{name}", lambda g, x, k=kind: g.pool(k, x, sizes, window), forward, floats(*image, high=0.5))
        add(
            f"pool_grad_{kind}_{name}",
            lambda g, x, y, k=kind: g.pool_grad(k, x, y, sizes, window),
            partial(pull_back, forward),
            floats(*image).round(),  # with ties
            floats(*output),
            differentiable=False,
        )


add_pooling("tiles", (2, 3, 5, 6), (2, 2), Window((2, 2), (1, 1), (0, 0), (0, 0)))
add_pooling("overlapping", (2, 9, 7, 6), (3, 3), Window((2, 2), (1, 1), (1, 1), (1, 2)))
add_pooling("1d", (2, 3, 11), (3,), Window((1,), (2,), (1,), (0,)))
add_pooling("3d", (1, 2, 3, 4, 5), (2, 3, 2), Window((1, 2, 3), (1, 1, 1), (1, 0, 1), (0, 1, 1)))
