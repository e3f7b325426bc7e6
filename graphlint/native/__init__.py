"""The child process for code that can crash."""
