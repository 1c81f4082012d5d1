"""Cluster specs, automatic layouts, unequal devices and the report."""
