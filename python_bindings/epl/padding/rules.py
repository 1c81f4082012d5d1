"""For each operation that is not elementwise: when padding stays apart from the real elements, and where it goes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..graph.value import Node, Scalar, Shape
from .elementwise import check_indices
from .facts import Axis, Dim, Facts, Leak, Run, merged, plain, regrouped, static


@dataclass
class Site:
    """An operation of the padded graph, with the shape of its result in both graphs."""

    node: Node
    shape: Shape
    probed: Shape
    axes: Sequence[Axis]

    def new_dim(self, place: int) -> Dim:
        """One that no operand has. Its axis is the one that grows by as much."""
        size, growth = self.shape[place], self.shape[place] - self.probed[place]
        if not growth:
            return static(size)
        axes = [axis for axis in self.axes if axis.size - axis.probed == growth]
        axes = [axis for axis in axes if axis.size == size or len(axes) == 1]
        return (Run(axes[0], size),) if len(axes) == 1 else None


Rule = Callable[..., Facts]
RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _require(holds: object) -> None:
    if not holds:
        raise Leak


def _unknown(dims: Sequence[Dim]) -> Facts:
    return Facts(tuple(map(plain, dims)))


def _check_neutral(runs: Sequence[Run], is_neutral: Callable[[Run], bool]) -> None:
    """For a reduction over these runs."""
    _require(all(is_neutral(run) and (len(runs) == 1 or not run.is_weak) for run in runs))


@_rule("splat")
def _splat(site: Site) -> Facts:
    fill = site.node.attributes["fill"]
    return Facts(tuple(map(site.new_dim, range(len(site.shape)))), fill).mapped(lambda run: run._replace(fill=fill))


@_rule("nn.iota")
def _iota(site: Site) -> Facts:
    facts = Facts(tuple(site.new_dim(place) for place in range(len(site.shape))))
    _require(None not in facts.dims)
    return facts.mapped(lambda run: run._replace(counts=0)) if site.node.attributes["steps"] == [1] else facts


@_rule("nn.broadcast")
def _broadcast(site: Site, x: Facts) -> Facts:
    old = dict(zip(site.node.attributes["dims"], x.dims, strict=True))
    return replace(x, dims=tuple(old[at] if at in old else site.new_dim(at) for at in range(len(site.shape))))


@_rule("nn.reshape")
def _reshape(site: Site, x: Facts) -> Facts:
    return replace(x, dims=regrouped(x.dims, site.shape))


@_rule("nn.transpose")
def _transpose(site: Site, x: Facts) -> Facts:
    return replace(x, dims=tuple(x.dims[place] for place in site.node.attributes["permutation"]))


@_rule("nn.slice")
def _slice(site: Site, x: Facts) -> Facts:
    attributes = site.node.attributes
    for place, (start, step) in enumerate(zip(attributes["starts"], attributes["steps"], strict=True)):
        size, is_fixed = site.shape[place], site.shape[place] == site.probed[place]
        if x.is_static([place]):
            dim = site.new_dim(place)
            _require(dim is not None)
        elif size == site.node.operands[0].shape[place] and not is_fixed:
            continue
        else:
            run = x.only_run(place)
            _require(not run.axis.is_rows and (is_fixed or step == 1))
            fill = run.fill if start + size == run.size else None
            counts = None if run.counts is None else run.counts + start
            dim = static(size) if is_fixed else (run._replace(size=size, fill=fill, counts=counts),)
        x = x.with_dim(place, dim)
    return x


def _joined(parts: Sequence[Facts], along: int, size: int) -> Facts:
    """What follows a padded part takes the place of its padding, and so must have the same value."""
    padded = [place for place, part in enumerate(parts) if not part.is_static([along])]
    dim = static(size)
    if padded:
        run = parts[padded[0]].only_run(along)
        _require(len(padded) == 1 and not run.axis.is_rows)
        _require(all(run.fill is not None and part.uniform == run.fill for part in parts[padded[0] + 1 :]))
        dim = (run._replace(size=size, counts=None),)

    def fill_of(part: Facts, place: int, index: int) -> Scalar | None:
        own = part.dims[place]
        run = own[index] if own else None
        return run.fill if part.uniform is None and isinstance(run, Run) and not run.is_weak else part.uniform

    def other_dim(place: int) -> Dim:
        factors = list(shared := merged(*(part.dims[place] for part in parts)) or ())
        for index, factor in enumerate(shared):
            if isinstance(factor, Run) and len(fills := {fill_of(part, place, index) for part in parts}) == 1:
                factors[index] = factor._replace(fill=fills.pop())
        return None if all(part.dims[place] is None for part in parts) else tuple(factors)

    dims = tuple(dim if place == along else other_dim(place) for place in range(len(parts[0].dims)))
    return Facts(dims, has_ignored=any(part.has_ignored for part in parts))


@_rule("nn.concat")
def _concat(site: Site, *parts: Facts) -> Facts:
    along = site.node.attributes["axis"]
    return _joined(parts, along, site.shape[along])


@_rule("nn.pad")
def _pad(site: Site, x: Facts) -> Facts:
    _require(set(site.node.attributes["steps"]) == {1})
    for place, (start, size) in enumerate(zip(site.node.attributes["starts"], site.shape, strict=True)):
        if added := size - site.node.operands[0].shape[place]:
            zeros = Facts((None,) * len(x.dims), uniform=0).with_dim(place, ())
            grows = x.is_static([place]) and size != site.probed[place]
            x = _joined([zeros, x, zeros] if added > start else [zeros, x], place, size)
            if grows:
                x = x.with_dim(place, (x.with_dim(place, site.new_dim(place)).only_run(place)._replace(fill=0),))
    return x


@_rule("nn.reduce")
def _reduce(site: Site, x: Facts) -> Facts:
    kind, axes, source = site.node.attributes["kind"].word, site.node.attributes["axes"], site.node.operands[0].node
    is_of_flags = source.name == "nn.cast" and source.operands[0].element == "i1"

    def is_neutral(run: Run) -> bool:
        if kind == "sum":
            return run.fill == 0
        if kind == "max":
            return run.fill == -math.inf or (is_of_flags and run.fill == 0)
        return kind == "min" and (run.fill == math.inf or (is_of_flags and run.fill == 1))

    _require(all(x.dims[place] is not None for place in axes))
    _check_neutral(list(x.runs(axes)), is_neutral)
    kept = Facts(tuple(dim for place, dim in enumerate(x.dims) if place not in axes), has_ignored=x.has_ignored)
    return kept.mapped(lambda run: run.plain()._replace(fill=0 if run.fill == 0 and not run.is_weak else None))


@_rule("nn.contract")
def _contract(site: Site, *operands: Facts) -> Facts:
    sources, result = site.node.attributes["equation"].split("->")
    by_letter: dict[str, list[Dim]] = {}
    for letters, facts in zip(sources.split(","), operands, strict=True):
        for letter, dim in zip(letters, facts.dims, strict=True):
            by_letter.setdefault(letter, []).append(dim)
    summed: list[Run] = []
    for dims in (dims for letter, dims in by_letter.items() if letter not in result):
        _require(merged(*dims) is not None)
        for factors in zip(*filter(None, dims), strict=True):
            runs = [each for each in factors if isinstance(each, Run)]
            summed += sorted(runs, key=lambda run: (run.fill != 0, run.is_weak))[:1]
    _check_neutral(summed, lambda run: run.fill == 0)
    return Facts(tuple(merged(*by_letter[letter]) for letter in result))


@_rule("nn.softmax")
def _softmax(site: Site, x: Facts) -> Facts:
    along = site.node.attributes["axis"]
    if x.is_static([along]):
        return _unknown(x.dims)
    run = x.only_run(along)
    # A row of padding that is all -inf would give NaN.
    _require(run.hides() and all(other is run or other.fill != -math.inf for other in x.runs()))
    return _unknown(x.dims).with_dim(along, (Run(run.axis, run.size, 0.0, is_weak=True),))


@_rule("nn.log_softmax", "nn.norm", "nn.argsort")
def _along_one_axis(site: Site, x: Facts) -> Facts:
    _require(x.is_static([site.node.attributes.get("axis", -1)]))
    return _unknown(x.dims)


def _is_never_negative(node: Node) -> bool:
    if node.name == "nn.iota":
        return all(step >= 0 for step in node.attributes["steps"])
    keeps_sign = node.name in ("nn.cast", "nn.broadcast", "nn.mul")
    return node.types[0].element == "i1" or (keeps_sign and all(_is_never_negative(x.node) for x in node.operands))


@_rule("nn.argmax")
def _argmax(site: Site, x: Facts) -> Facts:
    """Over positions, it finds a row's last token. A tie goes to the first, which is real."""
    along = site.node.attributes["axis"]
    result = _unknown([dim for place, dim in enumerate(x.dims) if place != along])
    if x.is_static([along]):
        return result
    run = x.only_run(along)
    _require(run.fill == 0 and _is_never_negative(site.node.operands[0].node))
    return replace(result, points_into=run.plain())


@_rule("nn.scan")
def _scan(site: Site, x: Facts) -> Facts:
    along = site.node.attributes["axis"]
    if not x.is_static([along]):
        _require(x.only_run(along).fill == 0 or not site.node.attributes.get("reverse"))
    return replace(_unknown(x.dims), has_ignored=x.has_ignored)


@_rule("nn.cross_entropy")
def _cross_entropy(site: Site, logits: Facts, labels: Facts) -> Facts:
    _require(logits.is_static([-1]))
    check_indices(labels, site.node.operands[0].shape[-1])
    return Facts(tuple(map(merged, logits.dims, labels.dims)))


@_rule("nn.gather")
def _gather(site: Site, table: Facts, indices: Facts) -> Facts:
    along, batch = site.node.attributes["axis"], site.node.attributes["batch"]
    _require(table.is_static([along]) or table.only_run(along).plain() == indices.points_into)
    check_indices(indices, site.node.operands[0].shape[along])
    shared = map(merged, table.dims[:batch], indices.dims)
    dims = [*shared, *table.dims[batch:along], *indices.dims[batch:], *table.dims[along + 1 :]]
    return replace(_unknown(dims), has_ignored=table.has_ignored)


@_rule("nn.scatter_add")
def _scatter_add(site: Site, x: Facts, indices: Facts) -> Facts:
    along, batch = site.node.attributes["axis"], site.node.attributes["batch"]
    summed = range(along, along + len(indices.dims) - batch)
    for place, dim in zip(summed, indices.dims[batch:], strict=True):
        _require(x.dims[place] is not None and merged(x.dims[place], dim) is not None)
    _check_neutral(list(x.runs(summed)), lambda run: run.fill == 0)
    check_indices(indices, site.shape[along])
    before = [*map(merged, x.dims[:batch], indices.dims), *x.dims[batch:along]]
    return _unknown([*before, static(site.shape[along]), *x.dims[summed.stop :]])


@_rule("nn.grouped_matmul")
def _grouped_matmul(site: Site, rows: Facts, matrices: Facts, groups: Facts) -> Facts:
    _require(rows.is_static([1]) and matrices.is_static())
    check_indices(groups, site.node.operands[1].shape[0])
    return Facts((merged(rows.dims[0], groups.dims[0]), static(site.shape[1])))


@_rule("nn.attention")
def _attention(site: Site, query: Facts, key: Facts, value: Facts, *rest: Facts) -> Facts:
    biases = [each for each in rest if len(each.dims) == 4]
    batch, heads = (merged(*(each.dims[place] for each in (query, key, value, *biases))) for place in (0, 1))
    queries = merged(*(each.dims[2] for each in (query, *biases)))
    keys = Facts((merged(key.dims[2], value.dims[2], *(each.dims[3] for each in biases)),))
    _require(query.is_static([3]) and key.is_static([3]))
    if not keys.is_static():
        run = keys.only_run(0)
        is_causal = site.node.attributes["causal"] and queries == (run,)
        _require(is_causal or any(each.hides() for bias in biases for each in bias.runs([3])))
    return _unknown([batch, heads, queries, value.dims[3]])


@_rule("nn.conv", "nn.conv_input_grad", "nn.pool")
def _by_image(site: Site, image: Facts, *filters: Facts) -> Facts:
    _require(image.is_static(range(1, len(image.dims))) and all(each.is_static() for each in filters))
    return _unknown([image.dims[0], *map(static, site.shape[1:])])
