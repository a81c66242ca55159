"""Runs models through the compilers and runtimes that the built-in targets describe."""
