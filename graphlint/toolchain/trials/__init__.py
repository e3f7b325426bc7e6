"""Quantizing and lowering on the side, to see what a back end would do with a graph."""
