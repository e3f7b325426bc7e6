"""All code that patches or reaches into torch, ExecuTorch, torchao or Vela."""
