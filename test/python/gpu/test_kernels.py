"""Generated kernels and library routines against the interpreter, in both orders of threads."""

import re

import numpy as np
import pytest
from numerics.cases import FAMILIES
from numerics.cases.table import Table
from numerics.fuzz import Recipe, random_model, seeds
from numerics.test_operations import assert_close

from gpu.emulation import Compiled
from support import tools
from support.graph import Window


def add(table, name, build, *operands):
    table.add(name, build, None, *operands, differentiable=False)


def reductions():
    """A thread, a part of a warp, a warp and a block for each result; by rows and by columns."""
    table = Table()
    for rows, length in [(300, 2), (70, 12), (37, 200), (3, 4100), (5, 1031)]:
        add(table, f"rows{length}", lambda g, x: g.reduce("sum", x, [1]), table.floats(rows, length))
        add(table, f"softmax{length}", lambda g, x: g.softmax(x, 1), table.floats(rows, length))
    for rows, columns in [(100, 40), (3, 2048), (1024, 33), (50, 9)]:
        add(table, f"columns{columns}", lambda g, x: g.reduce("max", x, [0]), table.floats(rows, columns))
    wide = table.integers(3, 700, low=-(2**50), high=2**50)
    add(table, "wide", lambda g, x: [g.reduce(kind, x, [1]) for kind in ("sum", "min")], wide)
    add(table, "argmax", lambda g, x: [g.argmax(x, 0), g.argmax(x, 1)], table.floats(90, 130))
    add(table, "everything", lambda g, x: g.reduce("sum", x * x), table.floats(20011))
    add(table, "scan", lambda g, x: [g.scan(x, 0), g.scan(x, 1, reverse=True)], table.floats(70, 50))
    return table


def indexing():
    table = Table()
    indices = table.integers(600, low=0, high=500) // 7
    add(table, "owners", lambda g, x, i: g.scatter_add(x, i, 500, 1), table.floats(2, 600, 56), indices)
    add(table, "rows", lambda g, x, i: g.gather(x, i, 0), table.floats(72, 24), indices)
    # More than the two pinned buffers hold together.
    rows = np.linspace(0, 1_299_999, 50).astype(np.int64)
    add(table, "large", lambda g, x, i: g.gather(x, i, 0), table.floats(1_300_000, 4), rows)
    add(table, "unaligned", lambda g, x: g.unary("exp", g.slice(x, (9, 16), (1, 3))), table.floats(10, 20))
    add(table, "prime", lambda g, x: x * x, table.floats(5003))
    # Positions this far apart make a kernel count in 64 bits.
    add(table, "far", lambda g, x: g.reduce("sum", x + g.iota(x.shape, (2**40, 2**31)), [1]), table.integers(9, 200))
    return table


def long_attention():
    """More queries than one block has, and heads whose strides do not merge with the batch's."""
    table = Table()

    def attend(g, q, k, v, grad, bias, causal):
        q, k, v = (g.transpose(x, (0, 2, 1, 3)) for x in (q, k, v))
        options = {"causal": causal, "bias": bias, "dropout": (0.25, g.key(1), g.constant(np.array([[5, 1], [2, 9]])))}
        out, lse = g.attention(q, k, v, 0.5, **options)
        return [out, lse, *g.attention_grad(q, k, v, out, lse, grad, 0.5, **options)]

    for name, keys, width, causal in [("causal", 270, 4, True), ("short", 11, 3, False)]:
        shapes = [(2, 270, 2, width), (2, keys, 2, width), (2, keys, 2, width), (2, 2, 270, width), (2, 2, 270, keys)]
        add(table, name, lambda *x, causal=causal: attend(*x, causal), *(table.floats(*shape) for shape in shapes))
    return table


def routines():
    """For mixed precision to narrow, along with their gradients."""
    table = Table()
    window = Window(strides=(2, 1), dilations=(1, 2), low=(1, 0), high=(2, 1))
    operands = table.floats(2, 4, 7, 6), table.floats(6, 2, 3, 2)
    table.add("conv", lambda g, x, w: g.pool("sum", g.conv(x, w, window, groups=2), (3, 2), window), None, *operands)
    qkv = [table.floats(2, 3, 10, 8) for _ in range(3)]
    table.add("attention", lambda g, *qkv: g.attention(*qkv, 0.25, causal=True)[0], None, *qkv)
    table.add("product", lambda g, q, k: g.contract("bhtd,bhsd->hbts", q, k), None, *qkv[:2])
    return table


SHAPES = {make.__name__: make for make in (reductions, indexing, long_attention)}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    return Compiled(FAMILIES[request.param].model(), tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return {name: Compiled(make().model(), tmp_path_factory.mktemp(name)) for name, make in SHAPES.items()}


def test_every_operation(family, order):
    _, saved = family.train()
    for name, array in saved.items():
        print(name)
        assert_close(array, family.expected[name], rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", SHAPES)
def test_every_way_to_divide_work(shapes, name, order):
    shapes[name].check()


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 2e-3), ("bf16", 2e-2)])
def test_routines_take_16_bits(tmp_path, dtype, tolerance):
    compiled = Compiled(routines().model(), tmp_path, f"amp.level=O1 amp.dtype={dtype} amp.loss_scale=4")
    program = tools.run("epl-translate", compiled.local, "--target=cuda", "--emit=exec")
    for routine in ("conv", "conv_filter_grad", "attention", "attention_grad", "matmul"):
        assert re.search(rf"exec.{routine} .*x{dtype}", program)
    compiled.check(tolerance)


def test_those_cases_reach_what_they_are_for(shapes):
    for instruction in ("shfl.sync.bfly", "bar.sync", "ld.global.nc.v4", "st.global.v4", "st.shared"):
        assert instruction in shapes["reductions"].ptx
    program = tools.run("epl-translate", shapes["indexing"].local, "--target=cuda", "--emit=exec")
    assert "index to i64" in program
    passes = ("--cuda-tensor-passes", "--epl-bufferize", "--exec-fuse-nests", "--exec-schedule-kernels")
    assert "owners = 4" in tools.run("epl-opt", shapes["indexing"].local, *passes)


RECIPES = [
    Recipe(length=20, sizes=(1, 2, 3, 5, 8, 9, 17), limit=5000),
    Recipe(8, (4, 32, 12), length=12, sizes=(1, 2, 4, 8, 16, 48), limit=30_000, smooth=True),
    Recipe(14, (67, 31), length=10, sizes=(1, 3, 7, 17, 67), limit=50_000, smooth=True),
]


@pytest.mark.parametrize("seed", seeds(len(RECIPES)))
def test_random_models(tmp_path, monkeypatch, seed):
    compiled = Compiled(random_model(7000 + seed, RECIPES[seed % len(RECIPES)]), tmp_path)
    for order in ("forward", "reverse"):
        monkeypatch.setenv("EMULATED_ORDER", order)
        compiled.check(2e-4)
