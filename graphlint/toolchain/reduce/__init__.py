"""Cutting a program down, for a bug report."""
