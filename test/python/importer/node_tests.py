"""The `onnx` package's own node tests, run through the importer and the interpreter.

As a command, it prints each test that does not pass, and the counts.
"""

import collections
import functools
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from support import tools
from support.interpreter import interpret

ROOT = Path(__file__).resolve().parents[3]
DTYPES = (np.float32, np.float64, np.int64, np.int32, np.bool_)


def claimed():
    """The operations in the table of docs/onnx.md."""
    section = (ROOT / "docs/onnx.md").read_text().partition("## Operations")[2].strip().partition("\n\n")[0]
    return sorted(set(re.findall(r"`([A-Z]\w+)`", section)))


def _arrays(values):
    return [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def _is_in_scope(case):
    """One node, whose tensors have EPL's element types or float64, and whose first input and outputs are not empty."""
    inputs, outputs = map(_arrays, case.data_sets[0])
    return (
        len(case.model.graph.node) == 1
        and "_expanded" not in case.name
        and all(isinstance(each, np.ndarray | np.generic) and each.dtype in DTYPES for each in inputs + outputs)
        and all(each.size for each in inputs[:1] + outputs)
    )


@functools.cache
def cases_by_operation():
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases()
    found = collections.defaultdict(list)
    for case in every:
        if case.model and case.data_sets and _is_in_scope(case):
            found[case.model.graph.node[0].op_type].append(case)
    return found


def _bundle(cases):
    """One network that trains: the cases' inputs become initializers, and their outputs a row each."""
    nodes = [helper.make_node("Mul", ["row", "scale"], ["loss"])]
    initializers = [numpy_helper.from_array(np.ones(1, np.float32), "scale")]
    initializers.append(numpy_helper.from_array(np.array([1, -1]), "flat"))
    expected = {}
    for case in cases:
        graph = onnx.compose.add_prefix_graph(case.model.graph, f"{case.name}/")
        inputs, outputs = map(_arrays, case.data_sets[0])
        nodes += graph.node
        initializers += [numpy_helper.from_array(np.asarray(x), port.name) for port, x in zip(graph.input, inputs)]
        for port, output in zip(graph.output, outputs):
            nodes.append(helper.make_node("Reshape", [port.name, "flat"], [f"{port.name}/values"]))
            nodes.append(helper.make_node("Shape", [port.name], [f"{port.name}/sizes"]))
            nodes.append(helper.make_node("Concat", [f"{port.name}/sizes", "flat"], [f"{port.name}/padded"], axis=0))
            nodes.append(helper.make_node("Reshape", [f"{port.name}/padded", "flat"], [f"{port.name}/shape"]))
            expected[f"{port.name}/values"] = np.ravel(output)
            expected[f"{port.name}/shape"] = np.array([*output.shape, 1, -1])
    row = helper.make_tensor_value_info("row", onnx.TensorProto.FLOAT, [1])
    ports = [helper.make_empty_tensor_value_info(name) for name in ["loss", *expected]]
    opset = max(13, *(each.version for case in cases for each in case.model.opset_import))
    graph = helper.make_graph(nodes, "cases", [row], ports, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), expected


def check(cases, folder):
    """Raises ToolError if one is refused, and AssertionError if one differs. The tolerance is the tests' own."""
    model, expected = _bundle(cases)
    onnx.save(model, folder / "cases.onnx")
    tools.run("epl-translate", "--import-onnx", folder / "cases.onnx", "-o", folder / "model.mlir")
    got = interpret(folder / "model.mlir", folder / "weights.safetensors", {"row": np.ones(1, np.float32)}, "evaluate")
    for name, values in expected.items():
        result = got[f"output/{name}"].ravel()
        assert (result.dtype.kind == "f") == (values.dtype.kind == "f"), name
        np.testing.assert_allclose(result, values, rtol=1e-3, atol=1e-6, err_msg=name)


def main():
    counts = collections.Counter()
    for operation in claimed():
        for case in cases_by_operation()[operation]:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    check([case], Path(folder))
                counts["pass"] += 1
            except (tools.ToolError, AssertionError) as error:
                verdict = "refused" if isinstance(error, tools.ToolError) else "differs"
                counts[verdict] += 1
                print(f"{case.name}: {verdict}:", " ".join(getattr(error, "stderr", str(error)).split())[-200:])
    print(f"{len(claimed())} operations:", dict(counts))


if __name__ == "__main__":
    main()
