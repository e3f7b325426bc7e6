"""From a driver payload to the operations in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from . import isa
from .isa import BadStream, NotModelled, Npu
from .operations import (
    Kernel,
    Operation,
    Transfer,
    Wait,
)
from .u55 import U55
from .u85 import U85

MAX_OPERATIONS = 1_000_000


@dataclass(frozen=True)
class Stream:
    npu: Npu
    operations: list[Operation]

    @property
    def work(self) -> list[Kernel | Transfer]:
        return [operation for operation in self.operations if not isinstance(operation, Wait)]


@lru_cache(maxsize=4)
def decode(payload: bytes) -> Stream:
    npu, words = isa.unpack(payload)
    registers = U85(npu) if npu.is_u85 else U55(npu)
    operations: list[Operation] = []
    for name, is_register, value in isa.instructions(npu, words):
        if is_register:
            registers.values[name] = value
        elif name == "stop":
            return Stream(npu, operations)
        elif name == "branch":
            raise NotModelled("a branch")
        elif name.endswith("_wait"):
            operations.append(Wait(name == "dma_wait", value & 3))
        elif name not in ("irq", "pmu_mask"):
            operations.append(
                registers.transfer() if name == "dma" else registers.kernel(name, value)
            )
        if len(operations) > MAX_OPERATIONS:
            raise NotModelled(f"a stream of more than {MAX_OPERATIONS:,} operations")
    raise BadStream("the command stream ends without a stop")
