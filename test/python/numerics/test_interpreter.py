"""The interpreter itself: steps and files, devices in lock step, and what it refuses."""

from pathlib import Path

import numpy as np
import pytest

from support import tools
from support.interpreter import interpret, section

MLP = Path(__file__).parents[3] / "examples" / "mlp.mlir"
X = np.arange(16.0).reshape(8, 2)


def write_model(folder, body, header="", purpose="train"):
    """A model whose function has the input %x, of two rows, and the weight %w; `body` starts on line 8."""
    path = folder / "model.mlir"
    path.write_text(f"""epl.model version 1 {header} {{
      epl.parameter @w : tensor<2x2xf32> aliases ["tied"]
      epl.parameter @n : tensor<i32> init constant(7.0)
      epl.function {purpose} {{
        %x = epl.input "x" : tensor<2x2xf32>
        %w = epl.read @w : tensor<2x2xf32>
        %zero = nn.constant dense<0.0> : tensor<f32>
        {body}
        epl.output "loss" %zero : tensor<f32>
      }}
    }}""")
    return path


def run(path, weights=None, data=None, **options):
    return interpret(path, weights or {"w": np.eye(2)}, data or {"x": X}, **options)


def test_steps_take_batches_in_order_and_see_earlier_writes(tmp_path):
    path = write_model(
        tmp_path,
        """%sum = nn.add %x, %w : tensor<2x2xf32>
        epl.write @w, %sum : tensor<2x2xf32>
        %again = epl.read @w : tensor<2x2xf32>
        epl.output "before" %again : tensor<2x2xf32>""",
    )
    start = np.full((2, 2), 1 + 2**-40)
    results = run(path, {"tied": start}, {"x": X[:5]}, steps=3)
    np.testing.assert_array_equal(results["output/before"], [start, start + X[:2], start + X[:2] + X[2:4]])
    np.testing.assert_array_equal(results["state/w"], start + 2 * X[:2] + X[2:4])
    assert results["state/n"] == 7


def test_initialisers_are_those_of_an_executable(tmp_path):
    data = {"x": np.zeros((32, 64), np.float32), "label": np.zeros(32, np.int64)}
    _, saved = tools.train(tools.build(MLP, tmp_path / "mlp"), None, data, seed=9, flags=("--learning-rate", 1e-30))
    state = section(interpret(MLP, data=data, seed=9), "state")
    assert state["w1"].std() == pytest.approx(0.1, rel=0.05)
    for name in ("w1", "w2"):
        np.testing.assert_array_equal(state[name], saved[name])


MESH = "form local mesh <data = 2, split = 3>"


def test_collectives_follow_their_own_axis(tmp_path):
    path = write_model(
        tmp_path,
        """%rank = epl.run_value rank index 1 : tensor<i64>
        %ranks = epl.all_reduce sum over "split" %rank : tensor<i64>
        epl.output "ranks" %ranks : tensor<i64>
        %top = epl.all_reduce max over "data" %x : tensor<2x2xf32>
        epl.write @w, %top : tensor<2x2xf32>
        %all = epl.all_gather over "data" %x dim 1 groups 2 : tensor<2x2xf32> -> tensor<2x4xf32>
        epl.output "interleaved" %all : tensor<2x4xf32>
        %iota = nn.iota [0, 1] : tensor<2x12xi64>
        %part = epl.shard over "split" %iota dim 1 groups 2 : tensor<2x12xi64> -> tensor<2x4xi64>
        %joined = epl.all_gather over "split" %part dim 1 : tensor<2x4xi64> -> tensor<2x12xi64>
        epl.output "regrouped" %joined : tensor<2x12xi64>
        epl.output "x" %x : tensor<2x2xf32>""",
        MESH,
    )
    results = run(path)
    assert results["output/ranks"] == 0 + 1 + 2
    np.testing.assert_array_equal(results["state/w"], X[2:4])
    np.testing.assert_array_equal(results["output/x"][0], X[:4])
    np.testing.assert_array_equal(results["output/interleaved"][0], [[0, 4, 1, 5], [2, 6, 3, 7]] * 2)
    np.testing.assert_array_equal(results["output/regrouped"][0], [[0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]] * 4)


RANK = "%rank = epl.run_value rank index 1 : tensor<i64> "
INDICES = "%i = nn.constant dense<[0, {}]> : tensor<2xi64> "
FAULTY_MODELS = [
    (MESH, "epl.write @w, %x : tensor<2x2xf32>", "parameter 'w' differs between ranks 0 and 3"),
    (MESH, "%g = epl.gradient @w, %x : tensor<2x2xf32>", "the gradient of 'w' differs between ranks 0 and 3"),
    (MESH, RANK + 'epl.output "rank" %rank : tensor<i64>', "output 'rank' differs between ranks 0 and 1"),
    (
        "",
        INDICES.format(2) + "%y = nn.gather %w[%i] axis 0 : (tensor<2x2xf32>, tensor<2xi64>) -> tensor<2x2xf32>",
        r"index 2 is outside \[0, 2\)",
    ),
    (
        "",
        INDICES.format(5) + "%y = nn.scatter_add %x[%i] axis 0 : (tensor<2x2xf32>, tensor<2xi64>) -> tensor<5x2xf32>",
        r"index 5 is outside \[0, 5\)",
    ),
    (
        "",
        INDICES.format(-1) + "%y, %lse = nn.cross_entropy %x, %i : tensor<2x2xf32>, tensor<2xi64> -> tensor<2xf32>",
        r"label -1 is outside \[0, 2\)",
    ),
]


@pytest.mark.parametrize(("header", "body", "message"), FAULTY_MODELS, ids=[row[2] for row in FAULTY_MODELS])
def test_a_fault_is_reported_at_its_operation(tmp_path, header, body, message):
    with pytest.raises(tools.ToolError, match=rf"model.mlir:8:\d+: error: .*{message}"):
        run(write_model(tmp_path, body, header))


BAD_ARGUMENTS = [
    ({"weights": {"other": X}}, "no initialiser for 'w'"),
    ({"weights": {"w": X}}, r"'w' has shape \[8, 2\], but the model needs \[2, 2\]"),
    ({"weights": {"w": np.eye(2), "n": np.array(0.5)}}, "the value 0.5 does not fit the model's type i32"),
    ({"data": {"y": X}}, "input 'x' needs a column in --data"),
    ({"data": {"x": X[:1]}}, r"'x' has shape \[1, 2\], but a batch needs \[2, 2\]"),
    ({"data": {"x": X.T}}, r"'x' has shape \[2, 8\], but a batch needs \[2, 2\]"),
    ({"function": "test"}, "--function takes train, evaluate or predict, not 'test'"),
    ({"function": "predict"}, "the model has no function 'predict'"),
    ({"steps": 0}, "--steps must be at least 1"),
    ({"valid_rows": 3}, "--valid-rows must be from 1 to 2"),
    ({"valid_rows": 1}, "--valid-rows needs a padded function"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_ARGUMENTS, ids=[row[1] for row in BAD_ARGUMENTS])
def test_bad_arguments_are_refused(tmp_path, arguments, message):
    with pytest.raises(tools.ToolError, match=f"error: .*{message}") as caught:
        run(write_model(tmp_path, ""), **arguments)
    assert caught.value.returncode == 1
