"""The steps of a lowering. Each takes a program and choices, and gives a program, findings and links."""
