"""A ring buffer and an LSTM that take one frame a call, with their state in integers.

python examples/streaming.py
"""

import numpy as np
import torch
from torch import nn

import graphlint.cli


class Tracker(nn.Module):
    def __init__(self, features=4, window=8, size=16):
        super().__init__()
        self.cell, self.out = nn.LSTMCell(features * window, size), nn.Linear(size, 4)
        self.register_buffer("ring", torch.zeros(1, features, window))
        self.register_buffer("h", torch.zeros(1, size))
        self.register_buffer("c", torch.zeros(1, size))

    def forward(self, frame):
        window = torch.cat([self.ring[:, :, 1:], frame.unsqueeze(-1)], -1)
        h, c = self.cell(window.flatten(1), (self.h, self.c))
        # One `copy_` into the whole buffer is the update that quantization keeps.
        self.ring.copy_(window)
        self.h.copy_(h)
        self.c.copy_(c)
        return self.out(h)


if __name__ == "__main__":
    torch.manual_seed(0)
    frames = torch.randn(1000, 1, 4)
    torch.export.save(torch.export.export(Tracker().eval(), (frames[0],)), "tracker.pt2")
    np.save("frames.npy", frames)
    command = "lower tracker.pt2 --calibrate frames.npy --target ethos-u55-128 --fix"
    graphlint.cli.main(command.split(), standalone_mode=False)

    simulator = graphlint.Simulator("tracker.pte")
    for frame in frames[:10].numpy():
        simulator.run(frame)
    print({name: f"{value.dtype}{list(value.shape)}" for name, value in simulator.state().items()})
