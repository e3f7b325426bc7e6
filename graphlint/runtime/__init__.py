"""Running a `.pte` as ExecuTorch's runtime would, with Ethos-U delegates on the executor."""
