"""A quantized program beside its float original: measuring the loss, and quantizing again."""
