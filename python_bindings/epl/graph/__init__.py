"""A graph of `nn` operations with NumPy's conveniences, simplified as it is built and then emitted as a module."""
