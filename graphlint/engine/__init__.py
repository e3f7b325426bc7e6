"""Finding, repairing, proving and telling. The engine knows no rule by name."""
