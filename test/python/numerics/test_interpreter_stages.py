"""The interpreter on local forms written by hand: shards, messages, micro-batches, and what it refuses."""

import numpy as np
import pytest

from support import tools
from support.interpreter import interpret

X = np.arange(16.0).reshape(8, 2)
W = np.arange(1.0, 6.0)
SCALAR = "tensor<f32>"


def run(folder, first, second="", micro=1):
    """Two replicas of a stage of two devices, which divide @w, and a stage of three, which holds @v."""
    path = folder / "model.mlir"
    path.write_text(f"""epl.model version 1 form local mesh <data = 2, split = 3, micro = {micro}>
        widths [2, 3] splits [true, true] {{
      epl.parameter @w : tensor<3xf32> shard [0, 1, 5]
      epl.parameter @v : tensor<3xi64> init constant(0.0) stage 1
      epl.function train {{
        %x = epl.input "x" : tensor<4x2xf32>
        %w = epl.read @w : tensor<3xf32>
        %zero = nn.constant dense<0.0> : tensor<f32>
        {first}
        epl.output "loss" %zero : tensor<f32>
      }}
      epl.function train stage 1 {{
        {second}
      }}
    }}""")
    return interpret(path, {"w": W}, {"x": X})


def test_the_excess_of_a_shard_is_nan_and_is_not_saved(tmp_path):
    results = run(
        tmp_path,
        """%twice = nn.add %w, %w : tensor<3xf32>
        %gradient = epl.gradient @w, %w : tensor<3xf32>
        epl.write @w, %twice : tensor<3xf32>
        %all = epl.all_gather over "split" %w dim 0 : tensor<3xf32> -> tensor<6xf32>
        %rows = nn.broadcast %all dims [1] : tensor<6xf32> -> tensor<4x6xf32>
        epl.output "padded" %rows : tensor<4x6xf32>""",
    )
    np.testing.assert_array_equal(results["output/padded"][0, 0], [*W, np.nan])
    np.testing.assert_array_equal(results["gradient/w"], W)
    np.testing.assert_array_equal(results["state/w"], 2 * W)


def test_reduce_scatter_and_all_to_all(tmp_path):
    results = run(
        tmp_path,
        """%sum = epl.reduce_scatter over "data" %x dim 1 : tensor<4x2xf32> -> tensor<4x1xf32>
        epl.output "sum" %sum : tensor<4x1xf32>
        %moved = epl.all_to_all over "data" %x dim 0 groups 1 to 1 groups 1 : tensor<4x2xf32> -> tensor<8x1xf32>
        %rows = nn.reshape %moved : tensor<8x1xf32> -> tensor<4x2xf32>
        epl.output "moved" %rows : tensor<4x2xf32>""",
    )
    np.testing.assert_array_equal(results["output/sum"].ravel(), (X[:4] + X[4:]).T.ravel())
    np.testing.assert_array_equal(results["output/moved"].ravel(), X.T.ravel())


def test_a_device_receives_from_its_place_modulo_the_senders(tmp_path):
    results = run(
        tmp_path,
        """%rank = epl.run_value rank index 1 : tensor<i64>
        epl.send %rank to 1 tag 0 : tensor<i64>""",
        """%rank = epl.receive from 0 tag 0 : tensor<i64>
        %one = nn.reshape %rank : tensor<i64> -> tensor<1xi64>
        %all = epl.all_gather over "split" %one dim 0 : tensor<1xi64> -> tensor<3xi64>
        epl.write @v, %all : tensor<3xi64>""",
    )
    np.testing.assert_array_equal(results["state/v"], [0, 1, 0])


def test_each_micro_batch_goes_there_and_back(tmp_path):
    results = run(
        tmp_path,
        """epl.section forward
        %rows = epl.shard over "micro" %x dim 0 : tensor<4x2xf32> -> tensor<2x2xf32>
        epl.send %rows to 1 tag 0 : tensor<2x2xf32>
        epl.section backward
        %squares = epl.receive from 1 tag 1 : tensor<2x2xf32>
        %cubes = nn.mul %squares, %rows : tensor<2x2xf32>
        %total = epl.accumulate sum %cubes : tensor<2x2xf32>
        %micro = epl.run_value rank index 2 : tensor<i64>
        %last = epl.accumulate max %micro : tensor<i64>
        epl.section update
        %column = nn.reshape %total : tensor<2x2xf32> -> tensor<4xf32>
        epl.output "total" %column : tensor<4xf32>
        epl.output "last" %last : tensor<i64>""",
        """epl.section forward chunk 1
        %rows = epl.receive from 0 tag 0 : tensor<2x2xf32>
        %squares = nn.mul %rows, %rows : tensor<2x2xf32>
        epl.send %squares to 0 tag 1 : tensor<2x2xf32>
        epl.section update""",
        micro=2,
    )
    np.testing.assert_array_equal(results["output/total"].ravel(), (X**3).reshape(2, 2, 4).sum(1).ravel())
    assert results["output/last"] == 1


def each_micro_batch(body, update=""):
    return f"epl.section forward\n{body}\nepl.section update\n{update}"


SEND = f"epl.send %zero to 1 tag 0 : {SCALAR}"
RECEIVE = f"%r = epl.receive from 0 tag 0 : {SCALAR}"
TOTAL = f"%total = epl.accumulate sum %zero : {SCALAR}"
FAULTS = {
    "stage 0 waits for ever for tag 1 from stage 1": (
        f"%r = epl.receive from 1 tag 1 : {SCALAR}\n{SEND}",
        f"{RECEIVE}\nepl.send %r to 0 tag 1 : {SCALAR}",
    ),
    "stage 1 leaves a message of tag 0 unreceived": (each_micro_batch(SEND), RECEIVE),
    "expected 'tensor<i64>', but stage 0 sent 'tensor<f32>'": (SEND, RECEIVE.replace("f32", "i64")),
    "cannot join micro-batches": (each_micro_batch(f'%s = epl.all_reduce sum over "micro" %zero : {SCALAR}'), ""),
    "needs a micro-batch, but runs once in a step": ("%m = epl.run_value rank index 2 : tensor<i64>", ""),
    "must run once in a step": (each_micro_batch("epl.write @w, %w : tensor<3xf32>"), ""),
    "reads an accumulated value before the update": (each_micro_batch(f"{TOTAL}\n%n = nn.neg %total : {SCALAR}"), ""),
    "reads a value of one micro-batch in the update": (
        each_micro_batch(f"%n = nn.neg %zero : {SCALAR}", f'epl.output "n" %n : {SCALAR}'),
        "",
    ),
    r"token 7 is outside \[0, 7\)": (
        '%i = nn.constant dense<[6, 7]> : tensor<2xi64>\n%j = nn.in_range "token" %i below 7 : tensor<2xi64>',
        "",
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_reported_at_its_operation(tmp_path, message):
    with pytest.raises(tools.ToolError, match=rf"model.mlir:\d+:\d+: error: .*{message}"):
        run(tmp_path, *FAULTS[message], micro=2)
