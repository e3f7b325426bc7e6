"""Running and checking a lowering. This is the code that works on live torch programs."""
