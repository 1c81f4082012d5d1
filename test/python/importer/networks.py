"""Writes small ONNX files, and imports them."""

import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from support import tools


def from_pytorch(model, inputs, path, opset=17, **options):
    """Through the exporter that needs no other package. Every input's first axis is left open."""
    names = list(inputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=names,
            output_names=["y"],
            dynamic_axes={name: {0: "batch"} for name in names},
            opset_version=opset,
            dynamo=False,
            **options,
        )
    return path


def dense(*more_nodes, shape=(4, 3), opset=17):
    """`y = x @ w`, and then these nodes. The last one's result is the output."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], name="dense"), *more_nodes]
    weight = numpy_helper.from_array(np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2), "w")
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "net", [x], [helper.make_empty_tensor_value_info(nodes[-1].output[0])], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def imported(source, folder, *flags):
    """Takes a model or a file. Returns the files of the module and of its weights."""
    if isinstance(source, onnx.ModelProto):
        onnx.save(source, folder / "net.onnx")
        source = folder / "net.onnx"
    tools.run("epl-translate", "--import-onnx", source, *flags, "-o", folder / "model.mlir")
    return folder / "model.mlir", folder / "weights.safetensors"
