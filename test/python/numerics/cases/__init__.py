"""Cases for every `nn` operation, by family. The cases of a family share one model."""

from numerics.cases import composites, elementwise, movement, products, reductions, sources

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.table
    for module in (elementwise, sources, movement, reductions, products, composites)
}
