"""Integer arithmetic on values, or on fingerprints that stand for all values at once."""
