"""TOSA graphs: builders of operators, windows, and the reference model."""
