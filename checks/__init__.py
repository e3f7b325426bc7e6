"""graphlint's own rules, one per file. A module's docstring is its rule's documentation."""
