"""Every setting, whether it came from a flag, an argument or a configuration file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

#: int8 throughout, int16 activations with int8 weights, and int8 activations with int4 weights.
QUANTIZATIONS = ("int8", "16x8", "w4")
#: What can be fitted to the calibration data at no cost in cycles,
TUNINGS = "ranges", "biases", "weights", "channels"
#: and what other fixes do to a quantization.
ADJUSTMENTS = "masks", "finer-scales", "unclipped"


@dataclass(frozen=True)
class Suppression:
    rule: str
    module: str
    reason: str

    def covers(self, rule: str, module: str) -> bool:
        """A module path covers the modules inside it, and may hold wildcards."""
        patterns = self.module, f"{self.module}.*"
        return rule == self.rule and any(fnmatchcase(module, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Settings:
    target: str | None = None
    core: str | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    vela_config: str | None = None
    vela_flags: tuple[str, ...] = ()
    quantize: str | None = None

    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    severity: Mapping[str, str] = field(default_factory=dict)
    suppress: tuple[Suppression, ...] = ()
    fail_on: str = "error"
    exclude: tuple[str, ...] = ()

    arena_budget: int | None = None
    scratch_budget: int | None = None
    flash_budget: int | None = None
    sram_budget: int | None = None
    optimize: str | None = None
    no_cache: bool = False
    jobs: int | None = None
    kernels: tuple[str, ...] | None = None

    min_sqnr: float | None = None
    max_drop: float | None = None
    tune: tuple[str, ...] = ()
    int16: tuple[str, ...] = ()
    keep_float: tuple[str, ...] = ()
    #: The modules that a search for accuracy has left in float.
    found_floats: tuple[str, ...] = ()

    baseline: Path | None = None
    cycles_margin: float = 0.02
    sram_margin: float = 0.02
    flash_margin: float = 0.02
    sqnr_margin: float = 3.0
    top1_margin: float = 0.01
    metric_margin: float = 0.01
    proved_margin: float = 0.02
    cpu_margin: int = 0
    interface_margin: str = "none"

    fix: bool = False
    unsafe_fixes: bool = False
    verify: bool = False
    verify_each: bool = False
    firmware: bool = False
    drawings: bool = False
    #: The folder that relative patterns start from: the configuration file's.
    root: Path | None = None
    #: The files that these settings were read from, or name.
    files: tuple[Path, ...] = ()

    @property
    def goals(self) -> list[str]:
        """The names of those that are set for the accuracy."""
        values = {"min-sqnr": self.min_sqnr, "max-drop": self.max_drop}
        return [name for name, value in values.items() if value is not None]

    def with_floats(self, modules: Iterable[str]) -> Settings:
        return replace(self, found_floats=(*self.found_floats, *modules))

    def leaves_in_float(self, module: str) -> bool:
        return any(
            f"{module}.".startswith(f"{own}.") for own in self.keep_float + self.found_floats
        )

    def runs(self, rule: str) -> bool:
        return rule not in self.ignore and (self.select is None or rule in self.select)
