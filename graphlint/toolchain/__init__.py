"""Everything that touches torch, or knows ExecuTorch's private names and their differences."""
