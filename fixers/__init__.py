"""The fixers of graphlint's own rules, one per file."""
