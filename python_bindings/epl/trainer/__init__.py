"""`epl.compile`: compiles a PyTorch model, and drives the executable from Python."""
