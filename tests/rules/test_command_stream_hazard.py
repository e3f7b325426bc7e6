"""Streams that Vela wrote, with one instruction changed. Opcodes are from Vela's interface headers."""

import random
import struct
from functools import cache

import numpy as np
import pytest
from lowering import U55, U85, lower, named, quantized
from torch import nn

import graphlint
from graphlint.testing import assert_rule

STOP, DMA_WAIT, NO_EFFECT, OFM_REGION, ACC_FORMAT = 0, 0x11, 0x13, 0x11F, 0x124
IFM_BASE, OFM_BASE, WEIGHT_BASE = 0x4000, 0x4010, 0x4020


@cache
def compiled(target):
    parts = {"a": nn.Conv2d(16, 16, 3, padding=1), "b": nn.Conv2d(16, 16, 3)}

    def function(m, x):
        return m.b(m.a(x.permute(0, 3, 1, 2)).tanh()).permute(0, 2, 3, 1).sum(-1)

    return (
        lower(quantized(function, (1, 12, 12, 16), target=target, **parts), target)
        .to_executorch()
        .buffer
    )


def instructions(pte):
    at = pte.index(b"COP1") + 32
    while (opcode := struct.unpack_from("<H", pte, at)[0]) != STOP:
        yield at, opcode
        at += 8 if opcode & 0x4000 else 4


def operand(pte, opcode):
    return struct.unpack_from(
        "<I", pte, next(at for at, o in instructions(pte) if o == opcode) + 4
    )[0]


def changed(pte, opcode, offset, form, value, every=False):
    data = bytearray(pte)
    for at in [at for at, found in instructions(pte) if found == opcode][: None if every else 1]:
        struct.pack_into(form, data, at + offset, value)
    return bytes(data)


DAMAGE = {
    "of the scratch, which has": lambda pte: changed(pte, OFM_BASE, 4, "<I", 2**20),
    "writes to the constants": lambda pte: changed(pte, OFM_REGION, 2, "<H", 0),
    "over its own input": lambda pte: changed(pte, OFM_BASE, 4, "<I", operand(pte, IFM_BASE)),
    "nothing has written": lambda pte: changed(pte, IFM_BASE, 4, "<I", operand(pte, OFM_BASE)),
    "no DMA_WAIT": lambda pte: changed(pte, DMA_WAIT, 0, "<H", NO_EFFECT, every=True),
    "not aligned": lambda pte: changed(pte, WEIGHT_BASE, 4, "<I", operand(pte, WEIGHT_BASE) + 4),
}


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("words", DAMAGE)
def test_each_hazard_is_named(words, target, tmp_path):
    (bad := tmp_path / "bad.pte").write_bytes(DAMAGE[words](compiled(target)))
    (good := tmp_path / "good.pte").write_bytes(compiled(target))
    assert_rule("command-stream-hazard", fires=bad, quiet=good)
    assert words in str(graphlint.check(bad))


def test_a_sum_over_channels_in_48_bits_breaks_a_limit(tmp_path):
    (path := tmp_path / "m.pte").write_bytes(
        changed(compiled(U85), ACC_FORMAT, 2, "<B", 1, every=True)
    )
    assert "48-bit" in str(graphlint.check(path))


def test_an_unknown_instruction_is_not_checked(tmp_path):
    (path := tmp_path / "m.pte").write_bytes(changed(compiled(U85), OFM_REGION, 0, "<H", 0x1FF))
    report = graphlint.check(path)
    assert not named(report, "command-stream-hazard")
    assert "0x01ff" in report.unchecked["command stream"]


@pytest.mark.parametrize("target", [U55, U85])
def test_random_damage_gives_a_finding_or_a_refusal(target, tmp_path):
    pte, chance, refusals = compiled(target), random.Random(0), 0
    places = [at + byte for at, _ in instructions(pte) for byte in range(6)]
    for _ in range(120):
        data = bytearray(pte)
        data[chance.choice(places)] = chance.randrange(256)
        (path := tmp_path / "m.pte").write_bytes(data)
        assert not named(graphlint.check(path), "rule-crash")
        try:
            graphlint.Simulator(path).run(np.zeros((1, 12, 12, 16), np.float32))
        except graphlint.GraphlintError:
            refusals += 1
    assert 0 < refusals < 120
