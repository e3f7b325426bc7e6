"""The parameters of a per-tensor quantization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_FLOAT32_DOUBT = 1e-4


@dataclass(frozen=True, slots=True)
class Grid:
    """The values that a per-tensor quantization can hold."""

    scale: float
    zero_point: int
    lowest: int
    highest: int
    dtype: str

    @property
    def low(self) -> float:
        return (self.lowest - self.zero_point) * self.scale

    @property
    def high(self) -> float:
        return (self.highest - self.zero_point) * self.scale

    @property
    def is_full(self) -> bool:
        """Whether every integer of the type is in range, so that nothing is ever clamped twice."""
        return self.highest - self.lowest + 1 == {"int8": 2**8, "uint8": 2**8, "int16": 2**16}.get(
            self.dtype
        )

    def quantize(self, values: Any) -> Any:
        """A numpy array of floats as this grid's integers."""
        steps = (values.astype("float32") * (1 / self.scale)).round() + self.zero_point
        return steps.clip(self.lowest, self.highest).astype(self.dtype)

    def dequantize(self, values: Any) -> Any:
        return (values.astype("float32") - self.zero_point) * self.scale

    def has_ties_on(self, other: Grid) -> bool:
        """Whether a value falls midway between two of the other's, where CPU and NPU round apart."""
        ratio = self.scale / other.scale if other.scale else 0.5
        steps = range(self.lowest - self.zero_point, self.highest - self.zero_point + 1)
        return any(abs(step * ratio % 1 - 0.5) < _FLOAT32_DOUBT for step in steps[: 2**16])

    def __str__(self) -> str:
        return f"scale {self.scale:.6g}, zero point {self.zero_point}"
