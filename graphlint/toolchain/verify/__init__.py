"""Running a lowered program beside its source."""
