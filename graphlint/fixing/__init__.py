"""Editing mirrors, and the loop that keeps only proven edits."""
