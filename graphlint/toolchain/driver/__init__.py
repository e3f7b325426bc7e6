"""Taking the steps of a lowering, and taking one again with other choices."""
