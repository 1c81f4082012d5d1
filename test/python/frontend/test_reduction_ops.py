"""Reductions, normalisations and losses."""

import pytest
import torch
import torch.nn.functional as F

CASES = {
    "sums": lambda t, s, mask: (t.sum(), t.sum((0, -1)), t.sum(1, keepdim=True), s.sum(0), mask.sum(1)),
    "means": lambda t, i, x: (t.mean(), t.mean((1, 2), keepdim=True), i.mean(0, dtype=x.dtype)),
    "shared_extremes": lambda ties, i: (ties.amax(1), ties.amin(0), ties.max(), ties.min(), i.amax(0)),
    "first_extremes": lambda ties, i: (*ties.max(1), *ties.min(0, keepdim=True), *i.min(1)),
    "positions": lambda ties, t: (ties.argmax(1), ties.argmin(1, keepdim=True), t.argmax()),
    "topk": lambda t, i: (*t.topk(2), *t.topk(3, 1, largest=False), *i.topk(2)),
    "any_all": lambda mask, i: (mask.any(0), mask.all(1), i.all(), i.any(1, keepdim=True), i.count_nonzero(1)),
    "running": lambda t, mask, ties: (t.cumsum(1), mask.cumsum(0), t.cumprod(2), ties.cumprod(1)),
    "products": lambda x, ties: (x.prod(), ties.prod(1), x.prod(0, keepdim=True)),
    "variances": lambda t: (t.var(), t.var(1, unbiased=False), t.std((0, 2), keepdim=True), *torch.var_mean(t, 2)),
    "zero_deviation": lambda ties: ties.std(1),
    "norms": lambda x: (x.norm(), x.norm(1, 1), x.norm(3, 0), x.norm(torch.inf), torch.linalg.norm(x, dim=1)),
    "zero_norm": lambda ties: ties.norm(dim=1),
    "similarity": lambda x, y: (
        F.normalize(x),
        F.cosine_similarity(x, y),
        F.pairwise_distance(x, y),
        torch.cdist(x, y),
    ),
    "logsumexp": lambda t, corners: (t.logsumexp((0, 2)), corners.logsumexp(0, keepdim=True)),
    "layer_norm": lambda t, x, y, u: (F.layer_norm(t, (3, 4), x, y), F.layer_norm(t, (4,)), F.layer_norm(u, (4,))),
    "rms_norm": lambda t, u: F.rms_norm(t, (4,), u, 1e-3),
    "group_norm": lambda image, u, v: (F.group_norm(image, 2, u, v), F.instance_norm(image, weight=u, bias=v)),
    "batch_norm": lambda image, u, v, x: (
        F.batch_norm(image, None, None, u, v, True),
        F.batch_norm(x, None, None, training=True),
    ),
    "frozen_batch_norm": lambda line, u, w, v: F.batch_norm(line, u.detach(), w.detach(), v),
    "local_response_norm": lambda image: F.local_response_norm(image, 3),
    "cross_entropy": lambda x, gaps: [F.cross_entropy(x, gaps, reduction=r) for r in ("mean", "sum", "none")],
    "class_weights": lambda x, gaps, w: F.cross_entropy(x, gaps, w.detach()),
    "smoothing": lambda x, gaps, w: [
        F.cross_entropy(x, gaps, each, label_smoothing=0.2) for each in (None, w.detach())
    ],
    "ignored_class": lambda x, labels: F.cross_entropy(x, labels, ignore_index=0),
    "probabilities": lambda x, p, w: (F.cross_entropy(x, p), F.cross_entropy(x, p, w.detach(), label_smoothing=0.1)),
    "other_ranks": lambda t, pixels, u, labels: (F.cross_entropy(t, pixels), F.cross_entropy(u, labels[0])),
    "nll": lambda x, gaps, w, t, pixels: (F.nll_loss(x, gaps, w.detach()), F.nll_loss(t, pixels, reduction="none")),
    "bce_with_logits": lambda x, p, w: F.binary_cross_entropy_with_logits(x, p, w.detach(), pos_weight=w.detach()),
    "bce_corners": lambda corners: F.binary_cross_entropy_with_logits(corners, torch.full_like(corners, 0.25)),
    "bce": lambda x, p: F.binary_cross_entropy(x.sigmoid(), p),
    "regression": lambda x, y: [f(x, y) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)],
    "kl_divergence": lambda x, p: F.kl_div(x, p, reduction="batchmean"),
    "margins": lambda x, y, p: (F.triplet_margin_loss(x, y, p), F.margin_ranking_loss(x, y, p.detach().round())),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_pytorch(comparison, case):
    comparison.check(case)
