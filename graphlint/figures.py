"""The figures of a file that ships, and how two sets of them differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from .ir.source import Source

#: By method: the types of its `inputs` and `outputs`, and their `input_names` and `output_names`.
Interface = Mapping[str, Mapping[str, list[str]]]


class Measure(NamedTuple):
    label: str
    #: `count`, `bytes`, `dB`, `share` or `number`.
    unit: str
    #: The setting that says how much worse it may get.
    margin: str = ""
    #: What a model is when it does.
    worse: str = ""


MEASURES = {
    "cpu_operators": Measure("CPU operators", "count", "cpu_margin", "has more operators on the CPU"),
    "sqnr": Measure("accuracy", "dB", "sqnr_margin", "is less accurate"),
    "top1": Measure("top-1", "share", "top1_margin", "is less accurate"),
    "metric": Measure("metric", "number", "metric_margin", "is less accurate"),
    "cycles": Measure("cycles", "count", "cycles_margin", "is slower"),
    "npu_operations": Measure("NPU operations", "count", "cycles_margin", "does more work"),
    "macs": Measure("MACs", "count", "cycles_margin", "does more work"),
    "bytes_moved": Measure("bytes moved", "count", "cycles_margin", "does more work"),
    "source_macs": Measure("the source's MACs", "count", "cycles_margin", "does more work"),
    "sram": Measure("SRAM", "bytes", "sram_margin", "is larger"),
    "npu_sram": Measure("the NPU's SRAM", "bytes", "sram_margin", "is larger"),
    "external_ram": Measure("external RAM", "bytes", "sram_margin", "is larger"),
    "flash": Measure("flash", "bytes", "flash_margin", "is larger"),
    "proved": Measure("proved", "share", "proved_margin", "has less that is proved"),
    "weights": Measure("weights", "bytes"),
}  # fmt: skip
#: What is counted in the command streams. It stands in for cycles where those are not known.
STREAM_COUNTS = "npu_operations", "macs", "bytes_moved"
#: What a layer is measured in, from the most telling on.
LAYER_UNITS = {
    "cycles": "cycles",
    "macs": "MACs",
    "weights": "bytes of weights",
    "traffic": "bytes moved",
}


@dataclass(frozen=True)
class Figures:
    """`numbers` has the keys of `MEASURES`, each only where it was measured."""

    numbers: Mapping[str, float] = field(default_factory=dict)
    interface: Interface | None = None
    #: How often each kernel is called that is neither a delegate nor CMSIS-NN's.
    kernels: Mapping[str, int] = field(default_factory=dict)
    #: For each of `LAYER_UNITS` that is known: every layer's share.
    layers: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict, compare=False)


class Change(NamedTuple):
    """None stands for a figure that was not measured, or a layer that is not there."""

    name: str
    before: float | None
    after: float | None

    @property
    def rise(self) -> float:
        return (self.after or 0) - (self.before or 0)


def changes(old: Figures, new: Figures) -> list[Change]:
    """Each figure that either side has, but none that another one says better."""
    known = old.numbers.keys() | new.numbers.keys()
    both = old.numbers.keys() & new.numbers.keys()
    said = {*STREAM_COUNTS, "source_macs"} if "cycles" in both else set()
    said |= {"npu_sram"} if "sram" in both or "npu_sram" not in both else set()
    said |= {"weights"} if "flash" in both else set()
    rows = (Change(key, old.numbers.get(key), new.numbers.get(key)) for key in MEASURES if key in known - said)  # fmt: skip
    return [row for row in rows if row.name != "external_ram" or row.before or row.after]


def layer_changes(old: Figures, new: Figures) -> tuple[str, list[Change]]:
    """The most telling unit in which layers differ, and those layers, the largest change first."""
    shared = (unit for unit in LAYER_UNITS if unit in old.layers and unit in new.layers)
    found = ((unit, differing(old.layers[unit], new.layers[unit])) for unit in shared)
    return next((own for own in found if own[1]), ("", []))


def differing(old: Mapping[str, int], new: Mapping[str, int]) -> list[Change]:
    rows = (Change(name, old.get(name), new.get(name)) for name in {**old, **new})
    return sorted((row for row in rows if row.rise), key=lambda row: -abs(row.rise))


def interface_changes(old: Interface, new: Interface) -> Iterator[str]:
    """What a caller would have to change. A new name alone is nothing, but names that swap places are."""
    for method in {**old, **new}:
        if method not in old or method not in new:
            yield f"the method {method} is {'gone' if method in old else 'new'}"
            continue
        of = f" of {method}" * (method != "forward")
        for side in ("input", "output"):
            types = zip_longest(old[method][f"{side}s"], new[method][f"{side}s"])
            for slot, (was, now) in enumerate(types):
                if was != now:
                    change = f"was {was} and is now {now}" if was and now else f"({was or now}) is {'gone' if was else 'new'}"  # fmt: skip
                    yield f"{side} {slot}{of} {change}"
            before, after = (own[method].get(f"{side}_names", []) for own in (old, new))
            for slot, name in enumerate(after):
                if name in before and before.index(name) != slot and len(before) == len(after):
                    yield f"{side} {before.index(name)}{of}, {name}, is now {side} {slot}"
