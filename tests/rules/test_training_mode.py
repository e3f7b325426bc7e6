import pytest
import torch
from lowering import (
    Model,
)
from programs import IMAGE
from torch import nn

from graphlint.testing import assert_rule


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm2d(3)])
def test_training_mode(layer):
    def program(training):
        return torch.export.export(
            Model(lambda m, x: m.layer(x), layer=layer).train(training), (torch.randn(IMAGE),)
        )

    assert_rule("training-mode", fires=program(True), quiet=program(False), unsafe_fixes=True)
