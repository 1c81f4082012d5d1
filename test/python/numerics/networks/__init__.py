"""Layered models, plans for them, and the check that a plan changes no result."""
