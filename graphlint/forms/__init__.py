"""Other ways to write the PyTorch operators that Arm's backend would leave on the CPU."""
