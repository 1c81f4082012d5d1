"""PyTorch's Core ATen operations and their neighbours, on its own samples. `opinfo.py` runs the longer sweep."""

import functools
import tempfile
from pathlib import Path

import pytest
import torch
from op_cases import Comparison
from opinfo import TOLERANCE, samples

from epl.pytorch.dispatch import _decomposition
from epl.pytorch.lowerings import LOWERINGS

SAMPLES_EACH = 2

FAMILIES = {
    "unary": """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh elu erf exp expm1 floor gelu hardtanh
        isinf isnan leaky_relu log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign sin sinh
        sqrt tan tanh trunc lgamma digamma signbit""",
    "binary": """add atan2 bitwise_and bitwise_or bitwise_xor clamp div.no_rounding_mode div.floor_rounding eq fmod ge
        gt le logical_and logical_or logical_xor lt maximum minimum mul ne pow remainder sub where hypot copysign fmax
        fmin bitwise_left_shift bitwise_right_shift""",
    "movement": """alias_copy arange as_strided cat clone constant_pad_nd diagonal expand fill flip full full_like
        permute repeat scalar_tensor select select_scatter slice slice_scatter split_with_sizes squeeze
        squeeze.multiple float unsqueeze view pad.reflect pad.replicate""",
    "indexing": """embedding embedding_bag gather __getitem__ index_put index_select index_fill index_reduce.amax
        masked_scatter put scatter scatter_add scatter_reduce.sum scatter_reduce.prod scatter_reduce.mean
        scatter_reduce.amin""",
    "reductions": """amax amin any argmax argmin cumsum max.reduction_with_dim mean min.reduction_with_dim prod sort
        sum topk var cummax cummin kthvalue median logcumsumexp searchsorted bucketize cdist pdist softmax
        log_softmax""",
    "layers": """addmm addbmm bmm mm conv2d conv_transpose1d adaptive_avg_pool1d adaptive_avg_pool3d
        adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d max_pool2d max_pool2d_with_indices_backward
        grid_sampler_2d interpolate.nearest interpolate.bilinear native_group_norm native_layer_norm
        _native_batch_norm_legit cross_entropy""",
}

# Their shapes depend on the data or change in place, or they compute in complex numbers.
NOT_COVERED = {"_fft_c2r", "_fft_r2c", "_local_scalar_dense", "nonzero", "resize_"}


def test_every_core_operation_has_a_lowering_or_a_decomposition():
    names = {name[6:].split(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    packets = [getattr(torch.ops.aten, name) for name in names]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    core = [op for op in overloads if torch.Tag.core in op.tags]
    assert len(core) > 150
    assert {op.overloadpacket.__name__ for op in core if op not in LOWERINGS and not _decomposition(op)} == NOT_COVERED


@functools.cache
def compared(family):
    names = FAMILIES[family].split()
    cases = {name: samples(name, SAMPLES_EACH) for name in names}
    flat = {f"{names.index(name)}_{place}": each for name in names for place, each in enumerate(cases[name])}
    with tempfile.TemporaryDirectory() as folder:
        return Comparison(flat, Path(folder)), cases


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("family", "name"), [(family, name) for family in FAMILIES for name in FAMILIES[family].split()]
)
def test_operation(family, name):
    comparison, cases = compared(family)
    assert cases[name]
    for place in range(len(cases[name])):
        comparison.check(f"{list(cases).index(name)}_{place}", TOLERANCE)
