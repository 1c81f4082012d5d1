"""What the Python tests share: the tools, the reference interpreter and a builder of model text."""
