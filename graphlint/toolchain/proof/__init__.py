"""The proof that a delegate's TOSA graph computes each quantized operator of its source."""
