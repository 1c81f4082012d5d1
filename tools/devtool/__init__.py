"""The parts of `tools/dev`. They run on the system's Python, 3.8 or later, with its standard library alone."""
