"""The chain from the float model to the `.pte`: each program is run beside the one before it."""
