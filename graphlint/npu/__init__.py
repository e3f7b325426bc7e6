"""The NPU side: targets, real Vela, the TOSA reference model, and the search that they steer."""
