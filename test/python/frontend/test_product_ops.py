"""Products, attention, convolution and pooling."""

import pytest
import torch
import torch.nn.functional as F

attend = F.scaled_dot_product_attention

CASES = {
    "matmul": lambda x, m, u, v, t, t2: (x @ m, u @ v, x @ u, u @ m, t @ m, t @ t2, x @ t2, u @ t2, t[:1] @ t2),
    "integer_matmul": lambda i, j: (i @ j, i @ i.T),
    "linear": lambda t, x, u: (F.linear(t, x, x[:, 0]), F.linear(u, x), F.linear(t, u)),
    "added": lambda x, m, t, t2: (torch.addmm(m[0], x, m, beta=2, alpha=3), torch.baddbmm(m[:3], t, t2)),
    "others": lambda u, v, t, t2, x: (u.outer(v), x.inner(t), torch.tensordot(t, t2, ([0, 2], [0, 1]))),
    "bilinear": lambda x, y, t, u: F.bilinear(x[:, :3], y, t, u[:2]),
    "einsum": lambda t, t2, x, m: (torch.einsum("bij,bjk->kb", t, t2), torch.einsum("ij,jk", x, m)),
    "einsum_alone": lambda t, sq: (torch.einsum("abc->ca", t), torch.einsum("ii", sq), torch.einsum("ii->i", sq)),
    "einsum_dots": lambda t, x, col: (torch.einsum("...j,...j->...", t, x), torch.einsum("ij,ij->j", x, col)),
    "einsum_many": lambda x, m, sq, u: torch.einsum("ab,cd,bc,c->da", x, m, sq, u),
    "attention": lambda q, k, val: (attend(q, k, val), attend(q, k, val, is_causal=True, scale=0.3)),
    "attention_mask": lambda q, k, val, visible: attend(q, k, val, visible[:, None, None].expand(2, 1, 3, 6)),
    "attention_bias": lambda q, k, val, bias: attend(q, k, val, bias),
    "attention_ranks": lambda q, k, val, visible: (
        attend(q[0], k[0], val[0], visible[:1]),
        attend(q[0, 0], k[0, 0], val[0, 0]),
        attend(*(each.unflatten(1, (2, 2)) for each in (q, k, val))),
        attend(q, k[:1], val[:1]),
    ),
    "grouped_query": lambda q, k, val: attend(q, k[:, :2], val[:, :2], enable_gqa=True),
    "conv1d": lambda line, f1: (F.conv1d(line, f1, stride=2, padding=1, groups=2), F.conv1d(line[0, :2], f1)),
    "conv2d": lambda image, f2, u: (
        F.conv2d(image, f2, u, (2, 1), (1, 0), (1, 2)),
        F.conv2d(image, f2, padding="same"),
    ),
    "depthwise": lambda image, depthwise: F.conv2d(image, depthwise, stride=2, padding=1, groups=4),
    "conv3d": lambda volume, f3: F.conv3d(volume, f3, padding="valid"),
    "transposed": lambda image, f2, u, depthwise: (
        F.conv_transpose2d(image, f2, u, stride=2, padding=(1, 0), output_padding=1),
        F.conv_transpose2d(image, depthwise, groups=2, dilation=2),
    ),
    "max_pool": lambda image: (
        F.max_pool2d(image, 2),
        F.max_pool2d(image, 3, 2, 1),
        F.max_pool2d(image[0], 2, 1, 0, 2),
    ),
    "max_pool_ceil": lambda image, ties: (F.max_pool2d(image, 3, 2, ceil_mode=True), F.max_pool1d(ties, 2)),
    "max_pool3d": lambda volume: F.max_pool3d(volume, 2, return_indices=True)[0],
    "avg_pool": lambda image, line: (
        F.avg_pool2d(image, 2),
        F.avg_pool1d(line, 3, 2, 1),
        F.avg_pool2d(image, 2, divisor_override=3),
    ),
    "avg_pool_edges": lambda image: [F.avg_pool2d(image, 3, 2, 1, True, counted) for counted in (False, True)],
    "adaptive_avg": lambda image: [F.adaptive_avg_pool2d(image, size) for size in (1, (7, 3), (3, 4), (9, 2))],
    "adaptive_max": lambda image, line: (F.adaptive_max_pool2d(image, (3, 4)), F.adaptive_max_pool1d(line, 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_pytorch(comparison, case):
    comparison.check(case)
