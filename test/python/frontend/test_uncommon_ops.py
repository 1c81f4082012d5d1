"""Operations for which PyTorch has no samples of its own, or none at the corners."""

import pytest
import torch
import torch.nn.functional as F

aten = torch.ops.aten


def convolution_backward(image, f2):
    grad = F.conv2d(image, f2, stride=2, padding=1).sin()
    return aten.convolution_backward(grad, image, f2, [4], [2, 2], [1, 1], [1, 1], False, [0, 0], 1, [True] * 3)


def average_pool_backward(image):
    grad = F.avg_pool2d(image, 3, 2, 1, True, False).sin()
    return aten.avg_pool2d_backward(grad, image, [3, 3], [2, 2], [1, 1], True, False, None)


CASES = {
    "convolution_backward": convolution_backward,
    "average_pool_backward": average_pool_backward,
    "adaptive_pool_backward": lambda image: aten._adaptive_avg_pool2d_backward(image[..., :3, :4].sin(), image),
    "adaptive_pool": lambda image: aten._adaptive_avg_pool2d(image, [3, 4]),
    "fold": lambda line: F.fold(line, (4, 4), 2),
    "pool_indices": lambda volume, ties: (
        *F.max_pool3d(volume, 2, padding=1, return_indices=True),
        *F.max_pool1d(ties, 2, 1, return_indices=True),
    ),
    "stable_sort": lambda ties, i: (
        *ties.sort(stable=True),
        *ties.sort(dim=0, descending=True, stable=True),
        *i.sort(),
    ),
    "many_of_the_top": lambda line: line.flatten().topk(20),
    "angles": lambda corners: (corners.atan(), corners.asinh(), torch.atan2(corners, corners.flip(0) + 0.25)),
    "strided_view": lambda t: t.transpose(0, 2).as_strided((2, 3), (5, 2), 1),
    "bags": lambda m, pick: [F.embedding_bag(pick, m, mode=mode, padding_idx=3) for mode in ("sum", "mean")],
    "hidden_row": lambda x, mask: aten._safe_softmax(x.masked_fill(mask[:, :1], -torch.inf), 1),
}


@pytest.mark.parametrize("case", CASES)
def test_operation(comparison, case):
    comparison.check(case)
