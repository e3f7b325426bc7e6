"""Changing a mirror: the editor, builders of nodes, and rewrites of layouts."""
