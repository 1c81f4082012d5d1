"""The PyTorch frontend: `capture` records a graph, `translate` lowers it, and `export` writes the files."""
