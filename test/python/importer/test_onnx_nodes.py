"""Every operation that the importer claims, on the `onnx` package's own tests."""

import re

import pytest
from node_tests import ROOT, cases_by_operation, check, claimed

from support.tools import ToolError

REFUSED = re.compile(r"maxpool_with_argmax|tf_crop_and_resize|scatter.*_(mean|mul|multiply|max|min)(_|$)")
# The tests run the evaluation, which has no dropout and uses running statistics.
FOR_TRAINING = re.compile(r"batchnorm_.*_training_mode|training_dropout(_default)?(_mask)?$")
DIFFERENT = {
    # Its mean counts what the last window hangs over, which PyTorch does not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_log1p_near_negative_one_float64",
}
# Their node tests take or give sequences, so test_onnx_networks.py has them.
ON_SEQUENCES = {"SequenceAt", "SplitToSequence"}


def test_the_docs_list_the_operations_that_have_a_rule():
    source = "".join(path.read_text() for path in (ROOT / "lib/Import").glob("*.cpp"))
    named = {*re.findall(r'(?:\{|rules\[|reducers\[)"([A-Z]\w+)"(?:, [a-z]|\])', source)}
    assert {name.removeprefix("Reduce") for name in claimed()} == named


@pytest.mark.parametrize("operation", sorted(set(claimed()) - ON_SEQUENCES))
def test_operation(operation, tmp_path):
    cases = [case for case in cases_by_operation()[operation] if not FOR_TRAINING.search(case.name)]
    accepted = [case for case in cases if not REFUSED.search(case.name) and case.name not in DIFFERENT]
    assert accepted
    check(accepted, tmp_path)
    for case in [case for case in cases if REFUSED.search(case.name)][:1]:
        with pytest.raises(ToolError, match="is not supported"):
            check([case], tmp_path)
