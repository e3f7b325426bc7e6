"""Finding, repairing, proving and reporting. The engine knows no rule by name."""
