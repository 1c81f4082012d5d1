"""The whole path: PyTorch, epl.export, epl-opt, epl-translate and the executable."""
