"""Whole architectures: the catalog, their builders, their captures and a command line."""
