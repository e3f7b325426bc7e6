"""fx graphs in and out of mirrors, and the proof of an edit to one."""
