"""Operations that move elements."""

import numpy as np
import torch

from numerics.cases.table import Table

table = Table()
add, floats, integers = table.add, table.floats, table.integers


def pad(x, shape, *where):
    result = x.new_zeros(shape)
    result[where] = x
    return result


for dtype, make in {"f32": floats, "i64": integers, "i1": table.mask}.items():
    add(
        f"broadcast_{dtype}",
        lambda g, x: g.broadcast(x, (2, 3, 4, 5), (1, 3)),
        lambda x: x[None, :, None].expand(2, 3, 4, 5),
        make(3, 5),
    )
    add(f"reshape_{dtype}", lambda g, x: g.reshape(x, (4, 1, 15)), lambda x: x.reshape(4, 1, 15), make(6, 10))
    add(f"transpose_{dtype}", lambda g, x: g.transpose(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1), make(3, 4, 5))
    add(f"slice_{dtype}", lambda g, x: g.slice(x, (2, 3), (1, 2), (2, 3)), lambda x: x[1:4:2, 2:9:3], make(5, 11))
    add(
        f"pad_{dtype}",
        lambda g, x: g.pad(x, (5, 11), (1, 2), (2, 3)),
        lambda x: pad(x, (5, 11), slice(1, 4, 2), slice(2, 9, 3)),
        make(2, 3),
    )
    for axis in (0, 1):
        parts = [make(*np.roll((size, 4), axis)) for size in (1, 9, 2)]
        add(
            f"concat_{axis}_{dtype}",
            lambda g, *xs, a=axis: g.concat(xs, a),
            lambda *xs, a=axis: torch.cat(xs, a),
            *parts,
        )
    add(f"gather_{dtype}", lambda g, x, i: g.gather(x, i, 0), lambda x, i: x[i], make(10, 3), integers(4, 5, low=0))

add("broadcast_scalar", lambda g, x: g.broadcast(x, (3, 4)), lambda x: x.expand(3, 4), floats())
add("reshape_to_scalar", lambda g, x: g.reshape(x, ()), lambda x: x.reshape(()), floats(1, 1))
add(
    "in_range",
    lambda g, i: g.emit(f'nn.in_range "token" {i} below 5 : {{0}}', i.shape, i.dtype),
    lambda i: i,
    integers(3, 4, low=0, high=5),
)
add("concat_one", lambda g, x: g.concat([x], 0), lambda x: x, floats(3))
add("concat_twice", lambda g, x: g.concat([x, x], 1), lambda x: torch.cat([x, x], 1), floats(3, 2))

# Neighbours that folding may merge.
add("slice_whole", lambda g, x: g.slice(x, (3, 4), (0, 0)), lambda x: x, floats(3, 4))
add("pad_nothing", lambda g, x: g.pad(x, (3, 4), (0, 0)), lambda x: x, floats(3, 4))
add("pad_constant", lambda g: g.pad(g.full((2,), 3), (5,), (1,)), lambda: torch.tensor([0.0, 3, 3, 0, 0]))
add("slice_twice", lambda g, x: g.slice(g.slice(x, (9,), (1,), (2,)), (3,), (2,), (3,)), lambda x: x[5::6], floats(20))
add(
    "transpose_twice",
    lambda g, x: g.transpose(g.transpose(x, (1, 2, 0)), (0, 2, 1)),
    lambda x: x.permute(1, 2, 0).permute(0, 2, 1),
    floats(3, 3, 3),
)
add(
    "broadcast_twice",
    lambda g, x: g.broadcast(g.broadcast(x, (3, 3), (0,)), (3, 3, 3), (1, 2)),
    lambda x: x[None, :, None].expand(3, 3, 3),
    floats(3),
)
add(
    "reshape_transposed",
    lambda g, x: g.reshape(g.transpose(g.reshape(x, (4, 15)), (1, 0)), (6, 10)),
    lambda x: x.reshape(4, 15).T.reshape(6, 10),
    floats(10, 6),
)


def gather(x, indices, axis, batch):
    if batch == 0:
        return x[(slice(None),) * axis + (indices,)]
    return torch.stack([gather(*pair, axis - 1, batch - 1) for pair in zip(x, indices, strict=True)])


def scatter_add(x, indices, shape, axis, batch):
    """The adjoint of the gather."""
    zeros = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(gather(zeros, indices, axis, batch), zeros, x.double())[0].to(x.dtype)


# The shapes of the table and the indices, the axis and the count of batch dimensions.
INDEXINGS = {
    "rows": ((5, 9), (3, 4), 0, 0),
    "scalar": ((5, 3), (), 0, 0),
    "last": ((3, 5), (7,), 1, 0),
    "middle": ((2, 5, 3), (2, 4), 1, 0),
    "pick": ((3, 4, 5), (3, 4), 2, 2),
    "along": ((3, 5), (3, 8), 1, 1),
    "general": ((2, 3, 5, 4), (2, 3, 2), 2, 1),
}
for name, (shape, index_shape, axis, batch) in INDEXINGS.items():
    indices = integers(*index_shape, low=0, high=5, dtype=np.int32 if name == "last" else np.int64)
    add(
        f"gather_{name}",
        lambda g, x, i, where=(axis, batch): g.gather(x, i, *where),
        lambda x, i, where=(axis, batch): gather(x, i, *where),
        floats(*shape),
        indices,
    )
    for dtype, make in {"f32": floats, "i64": integers}.items():
        add(
            f"scatter_add_{name}_{dtype}",
            lambda g, x, i, where=(axis, batch): g.scatter_add(x, i, 5, *where),
            lambda x, i, where=(shape, axis, batch): scatter_add(x, i, *where),
            make(*shape[:axis], *index_shape[batch:], *shape[axis + 1 :]),
            indices,
        )
