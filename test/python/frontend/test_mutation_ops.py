"""Writes in place, through views too, and the ways to stop a gradient."""

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint


def in_place(x, y, mask):
    z = x * 2
    z += y
    z.masked_fill_(mask, 1).clamp_(min=-1)
    seen = mask.clone()
    seen &= x > 0
    return F.relu(z + 0.5, inplace=True), F.hardswish(x + 1, inplace=True), F.silu(y + 1, inplace=True), seen


def assignments(x, u, s, perm, mask):
    z = x + 1
    z[1] = u
    z[:, ::2] += 3
    z[perm, 1] = s
    z[mask & (x > 1)] = 0
    z[2, 3] = 5
    return z


def views_follow_their_base(x, y):
    z = x + 1
    row, flat = z[1], z.view(-1)
    z.t()[2].zero_()
    flat[:6].add_(y.view(-1)[6:])
    z.diagonal().fill_(2)
    return z, row, flat


def copies_do_not(x):
    z = x + 1
    copies = z.clone(), z.t().reshape(-1), z.t().contiguous(), z + 0
    z.mul_(3)
    return z, *copies


def into_out(x, y):
    z = torch.zeros(4, 4)
    torch.div(x.detach(), y.detach(), out=z[1:])
    return z


def shape_in_place(x):
    z = x + 1
    z.unsqueeze_(0).transpose_(1, 2)
    return z + 1


def without_gradient(x, y):
    with torch.no_grad():
        scale, view = (x * y).sum(), y[0]
        with torch.enable_grad():
            kept = x.exp()
    return x * scale + kept + view.detach()


def written_without_gradient(x, y):
    z, other = x * 2, x * 3
    with torch.no_grad():
        z[0] += y[0]
    other.detach().mul_(y.detach())
    return z * z, other * other


def detached_takes_a_new_gradient(x, y):
    z = (x * 2).detach()
    z += y
    return z


CASES = {
    "in_place": in_place,
    "assignments": assignments,
    "views": views_follow_their_base,
    "copies": copies_do_not,
    "out": into_out,
    "shape_in_place": shape_in_place,
    "no_grad": without_gradient,
    "written_without_gradient": written_without_gradient,
    "new_gradient": detached_takes_a_new_gradient,
    "detach": lambda x, y: (x * x.detach(), y * y.data, x + (x.round() - x).detach()),
    "detach_in_place": lambda x: x * x.exp().detach_(),
    "checkpoint": lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_pytorch(comparison, case):
    comparison.check(case)
