import pytest
import torch
from lowering import saved
from torch import nn


class Pair(nn.Module):
    def forward(self, image, depth):
        return image - depth


class Swapped(nn.Module):
    def forward(self, depth, image):
        return image - depth


class Renamed(nn.Module):
    def forward(self, rgb, depth):
        return rgb - depth


class Longer(nn.Module):
    def forward(self, image, depth):
        return image - depth, image.sum()


def file(kind, name, shape=(2, 3), dtype=torch.float32):
    inputs = torch.ones(shape, dtype=dtype), torch.ones(shape, dtype=dtype)
    return saved(torch.export.export(kind(), inputs), name)


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        (Pair, {"dtype": torch.int8}, "input 0 was float32[2, 3] and is now int8[2, 3]"),
        (Pair, {"shape": (3, 2)}, "output 0 was float32[2, 3] and is now float32[3, 2]"),
        (Swapped, {}, "input 1, depth, is now input 0"),
        (Longer, {}, "output 1 (float32[]) is new"),
        (Renamed, {}, None),
    ],
)
def test_diff_fails_on_what_a_caller_would_have_to_change(kind, options, words, cli):
    files = file(Pair, "a.pt2"), file(kind, "b.pt2", **options)
    plain, strict = cli("diff", *files), cli("diff", *files, "--same-interface", "--ignore", "interface-differs")  # fmt: skip
    assert (plain.exit_code, strict.exit_code) == (0, bool(words))
    assert words in plain.stdout if words else "interface-differs" not in plain.stdout
