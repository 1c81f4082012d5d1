"""Views, joins, padding and indexing."""

import pytest
import torch
import torch.nn.functional as F


def _rows_of(x):
    return torch.arange(len(x))


CASES = {
    "reshapes": lambda t: (t.view(6, 4).t(), t.flatten(1), t.unflatten(2, (2, 2)).mT, t[:, None].squeeze(1), t.ravel()),
    "permutes": lambda t: (t.permute(2, 0, 1), t.movedim(0, -1), t.transpose(-1, 0).reshape(4, 6).T),
    "expands": lambda col: (
        col.expand(2, 3, 4),
        col.expand(3, 4).t(),
        col.expand(3, 4)[1:, ::2],
        col.expand(3, 2).ravel(),
    ),
    "slices": lambda t: (t[1], t[:, -1], t[..., 1:], t[..., ::3], t[:, -2:9], t.narrow(2, 1, 2)),
    "splits": lambda m: (*m.split(2, 1), *m.chunk(3, 1), *m.split([1, 3]), *m.unbind(1), *m.tensor_split(3)),
    "joins": lambda x, y, i: (torch.cat([x, y], 1), torch.cat([x, i]), torch.stack([x, y], -1), torch.vstack([x, y])),
    "empty": lambda x: (torch.cat([x[:0], x, torch.empty(0)]), x[:, :0].sum(1) + 1, x[:0].exp().sum()),
    "pads": lambda x, mask: (F.pad(x, (1, 2)), F.pad(x, (-1, 1, 2, 0), value=3), F.pad(mask, (1, 0), value=True)),
    "pad_modes": lambda image: [F.pad(image, (1, 2, 2, 1), mode) for mode in ("reflect", "replicate", "circular")],
    "repeats": lambda x, col: (x.repeat(2, 1, 3), col.tile(2, 2), x.repeat_interleave(2, 1), x.repeat_interleave(2)),
    "flips": lambda t: (t.flip(0, 2), t.roll(1, 2), t.roll((-1, 5), (1, 2)), t.roll(7), t.rot90(1, (1, 2))),
    "triangles": lambda t, mask: (t.tril(), t.triu(1), t.tril(-1), mask.triu()),
    "diagonals": lambda t, u, sq: (t.diagonal(1, 1, 2), t.diagonal(-1, 2, 0), u.diag(), sq.diag(), sq.trace()),
    "windows": lambda line, image: (line.unfold(2, 3, 2), F.unfold(image, 2, stride=2), line.diff()),
    "shuffles": lambda image: (F.pixel_shuffle(image, 2), F.channel_shuffle(image, 2)),
    "meshgrid": lambda u, labels: torch.meshgrid(u, labels.to(u), indexing="ij"),
    "part_scatters": lambda x, u, y: (x.select_scatter(u, 0, 1), x.slice_scatter(y[:, :2], 1, 1, 4, 2)),
    "index": lambda x, t, signed, pick: (x[signed], t[:, signed], t[..., pick], x[:, [0, -1]]),
    "index_pairs": lambda x, t, rows, signed: (x[rows, signed], t[:, rows, signed], x[rows[:, None], signed]),
    "index_apart": lambda image, signed, rows: (image[:, signed, :, rows], image[1, :, rows]),
    "index_by_range": lambda x, labels, pick: (x[_rows_of(x), labels], x[_rows_of(x)[:, None], pick]),
    "index_all_ranges": lambda x: (
        x[_rows_of(x)[:, None, None], torch.arange(2)[None, None] * 2 + 1],
        x[_rows_of(x)[None], torch.arange(4)[:, None]],
        x[_rows_of(x), _rows_of(x)],
        x[_rows_of(x) - 2],
    ),
    "index_select": lambda t, rows: (t.index_select(1, rows), t.index_select(-1, torch.arange(1, 3))),
    "gather": lambda x, t, pick: (
        x.gather(1, pick),
        x.gather(0, pick % 3),
        x.gather(1, pick[:2]),
        t.take_along_dim(pick[None], 2),
    ),
    "embedding": lambda m, pick: (F.embedding(pick, m), F.embedding(torch.arange(3)[None], m)),
    "padding_index": lambda m, pick: F.embedding(pick, m, padding_idx=1),
    "take": lambda x, signed: x.take(signed),
    "no_dimensions": lambda s: (s.unfold(0, 1, 1), *s.topk(1), s.index_add(0, torch.tensor([0]), s), s.flip(0)),
    "one_hot": lambda pick: F.one_hot(pick, 5),
    "scatter": lambda x, y, pick, labels: (
        x.scatter(1, labels[:, None], y[:, :1]),
        x.scatter(1, pick, 2.0),
        x.scatter_add(1, pick, y[:, :2]),
    ),
    "scatter_mask": lambda mask, pick: mask.scatter(1, pick, True),
    "index_put": lambda x, u, perm, rows: (x.index_put((perm,), u), x.index_put((rows,), u, accumulate=True)),
    "index_put_pairs": lambda x, s, labels, mask: (x.index_put((_rows_of(x), labels), s), x.index_put((mask,), s)),
    "index_put_twice": lambda x, u, rows: x.index_put((rows,), u),
    "index_add": lambda x, m, rows: x.index_add(0, rows, m.T, alpha=2),
    "index_copy": lambda x, y, perm: (x.index_copy(0, perm, y[:2]), x.index_fill(1, perm, 3.0)),
    "nearest": lambda image: (F.interpolate(image, scale_factor=2), F.interpolate(image, size=(5, 4))),
    "bilinear": lambda image: [F.interpolate(image, (4, 11), mode="bilinear", align_corners=a) for a in (False, True)],
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_pytorch(comparison, case):
    comparison.check(case)
