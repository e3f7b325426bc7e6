import numpy as np
import torch
from lowering import U85, saved
from torch import nn

import graphlint


class Memory(nn.Module):
    def __init__(self, writes_back):
        super().__init__()
        self.fc, self.writes_back = nn.Linear(16, 16), writes_back
        self.register_buffer("keys", torch.randn(16, 16) / 2)

    def read(self, x):
        if self.writes_back:
            self.keys.copy_(self.keys * 1)
        return self.fc(x) @ self.keys

    def write(self, x):
        self.keys.copy_(self.fc(x))
        return self.keys + 1


def lowered(cli, model):
    for name in ("read", "write"):
        model.forward = getattr(model, name)
        saved(torch.export.export(model, (torch.randn(16, 16),)), f"{name}.pt2")
    np.save("seen.npy", torch.randn(4, 16, 16))
    data = "--calibrate write=seen.npy --calibrate read=seen.npy"
    return cli(*f"lower read=read.pt2 write=write.pt2 {data} --target {U85} --fix -o m.pte".split())


def test_a_reader_that_would_never_see_the_writes_is_an_error(cli):
    result = lowered(cli, Memory(writes_back=False))
    assert result.exit_code == 1 and "error[frozen-state]: read has keys" in result.stdout


def test_the_advice_works(cli):
    result = lowered(cli, model := Memory(writes_back=True))
    assert result.exit_code == 0, result.output
    simulator, (x, y) = graphlint.Simulator("m.pte"), torch.randn(2, 16, 16)
    with torch.no_grad():
        model.write(x), simulator.run(x.numpy(), method="write")
        wanted, got = model.read(y), simulator.run(y.numpy(), method="read")[-1]
    assert (wanted - torch.tensor(got)).norm() < 0.1 * wanted.norm()
