"""Vela as an oracle: what a graph compiles to, and what that costs."""
