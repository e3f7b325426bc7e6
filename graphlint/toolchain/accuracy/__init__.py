"""A quantized program beside its float original: measuring the loss, and finding its causes."""
