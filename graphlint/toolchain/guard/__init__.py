"""The guard's hooks on quantization and lowering."""
