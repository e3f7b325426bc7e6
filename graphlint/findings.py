"""Findings, and the results that hold them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .figures import Figures
from .ir.source import Source

SEVERITIES = ("error", "warning")
#: From the worst to the best.
VERDICTS = ("differs", "unknown", "agrees")
#: The programs of a lowering after the float one. A link has the name of its later program.
LINKS = ("rewritten", "quantized", "edge", "tosa", "pte", "tflite", "firmware")
#: Where a chain can start, from the earliest on, with the links that then say nothing of the file.
_STARTS = {
    "float model": (),
    "prepared model": ("rewritten",),
    "given program": ("rewritten", "quantized"),
    "given edge program": ("rewritten", "quantized"),
    "TOSA graph": (),
    "simulator": (),
}


@dataclass
class Finding:
    """One fault. Repeats from one source line are one finding, and `count` says how many."""

    rule: str
    severity: str
    stage: str
    message: str
    path: str | None = None
    nodes: list[str] = field(default_factory=list)
    source: Source | None = None
    introduced_by: str | None = None
    fixable: bool = False
    fixed: bool = False
    method: str = "forward"
    operator: str = ""
    count: int = 1
    cycles: int | None = None
    notes: dict[str, str] = field(default_factory=dict)

    #: Every (module, operator) that the finding covers, and pictures for the HTML report.
    _sites: list[tuple[str, str]] = field(default_factory=list, repr=False, compare=False)
    _drawings: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    #: What tells it from the rule's other findings on the same line, at any stage.
    _topic: str = field(default="", repr=False, compare=False)
    #: Set where the fix was to take a step again, with what that fix measured. If the step then
    #: finds the same fault, its finding replaces this one.
    _provisional: dict[str, str] | None = field(default=None, repr=False, compare=False)
    #: A small TOSA file that shows the fault, and Vela's flags for it.
    _evidence: tuple[bytes, list[str]] | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Estimate:
    """Vela's estimate for one delegate, or the sum over several. Sizes are in bytes."""

    cycles: int = 0
    sram: int = 0
    flash: int = 0
    moving_cycles: int = 0

    def __add__(self, other: Estimate) -> Estimate:
        # Delegates run one after another in the same scratch memory.
        return Estimate(
            self.cycles + other.cycles,
            max(self.sram, other.sram),
            self.flash + other.flash,
            self.moving_cycles + other.moving_cycles,
        )


@dataclass(frozen=True)
class Memory:
    """What a compiled method needs, in bytes. `in_sram` names the parts that lie in SRAM.

    `file` is the `.pte` with what it takes from `.ptd` files, and holds the `weights`.
    """

    arena: int
    scratch: int
    fast_scratch: int
    state: int
    weights: int
    file: int
    in_sram: tuple[str, ...]

    @property
    def sram(self) -> int:
        return sum(getattr(self, part) for part in self.in_sram)

    @property
    def external_ram(self) -> int:
        parts = "arena", "scratch", "state"
        return sum(getattr(self, part) for part in parts if part not in self.in_sram)


@dataclass(frozen=True)
class Pools:
    """What a runner must set aside for a file, in bytes. None is a size that is not known."""

    sizes: dict[str, int | None]
    memory_mode: str | None
    #: What else it must do, each as the end of the sentence "The runner must".
    duties: tuple[str, ...]


@dataclass(frozen=True)
class Score:
    """Top-1 on the user's labels, or the mean of their metric."""

    value: float
    of_float: float
    is_top1: bool
    #: The standard error of the difference between the two.
    uncertainty: float = 0.0

    def shown(self, value: float) -> str:
        return f"{value:.2%}" if self.is_top1 else f"{value:.6g}"


@dataclass(frozen=True)
class Quality:
    """The worst output's agreement with the float model, over some calls. `sqnr` is in dB.

    With state, it is that of the worst `stretch`: its first call and its last, counted from 1.
    A negative `output` stands for the scores that an index, a ranking or a comparison is made from.
    """

    sqnr: float
    cosine: float
    top1: float | None
    output: int
    calls: int
    stretch: tuple[int, int] | None = None
    #: Whether it is the `.pte`'s, and not that of the quantized program before it.
    shipped: bool = False
    method: str = "forward"
    #: With state: the dB of the first stretch, and of the last.
    drift: tuple[float, float] | None = None
    #: Where the output joins unlike tensors: the operator that makes the worst of them.
    part: str | None = None
    #: The standard error of `sqnr` over the calls.
    uncertainty: float = 0.0
    score: Score | None = None

    @property
    def subject(self) -> str:
        if self.output < 0:
            return "the input of a ranking or comparison"
        return f"the {self.part} part of " * bool(self.part) + f"output {self.output}"

    def __str__(self) -> str:
        top1 = "" if self.top1 is None else f", top-1 agreement {self.top1:.0%}"
        return f"{self.sqnr:.1f} dB (cosine {self.cosine:.4f}{top1})"


@dataclass(frozen=True)
class Scores:
    """Each pair is the float model's figure, and then that of the model that is compared with it.

    `changed` has the samples whose class differs: the number, the two classes, and the label if any.
    """

    samples: int
    changed: list[tuple[int, int, int, int | None]]
    top1: tuple[float, float] | None = None
    top5: tuple[float, float] | None = None
    metric: tuple[float, float] | None = None


@dataclass(frozen=True)
class Point:
    """One way to quantize the model that was lowered and measured. `flags` give it again."""

    description: str
    flags: str
    sqnr: float
    score: float | None
    #: Vela's estimate, and the whole file's bytes. None where no NPU is priced.
    cycles: int | None
    sram: int | None
    flash: int | None
    chosen: bool


@dataclass(frozen=True)
class Link:
    """How one program of a lowering compares with the one before it. `outcome` is a verdict."""

    outcome: str
    reason: str | None = None
    #: Whether each delegate's part of the link is proved for all inputs. None where no proof is tried.
    proved: bool | None = None
    #: Where it differs in a value: the operands, and both results.
    counterexample: str | None = None


@dataclass(frozen=True)
class Proved:
    """How many `operators` are proved for all inputs, `of` those in the delegates.

    `tested` names the others, and the operators on the CPU.
    """

    operators: int
    of: int
    tested: tuple[str, ...] = ()

    def __add__(self, other: Proved) -> Proved:
        tested = tuple(dict.fromkeys(self.tested + other.tested))
        return Proved(self.operators + other.operators, self.of + other.of, tested)


def worst(verdicts: Iterable[str | None]) -> str | None:
    return min(filter(None, verdicts), key=VERDICTS.index, default=None)


@dataclass
class Results:
    """What graphlint found in one program.

    `stages` are those that were checked, and `unchecked` maps a stage or a rule to the reason
    why it was not. `before` and `after` are Vela's estimates without and with the fixes.
    """

    findings: list[Finding] = field(default_factory=list)
    path: str | None = None
    stages: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    before: Estimate | None = None
    after: Estimate | None = None
    #: Remarks that are not about the program, such as stale baseline entries.
    remarks: list[str] = field(default_factory=list)
    accuracy: Quality | None = None
    scores: Scores | None = None
    #: For `lower`: whether it wrote its output.
    written: bool | None = None
    #: After a lowering: the needs of the method that takes the most SRAM.
    memory: Memory | None = None
    #: For `lower`: what the firmware must do for the file.
    pools: Pools | None = None
    proved: Proved | None = None
    #: What a search for accuracy has tried.
    quantizations: list[Point] = field(default_factory=list)
    #: After a lowering, or for a compiled file with a baseline.
    figures: Figures | None = None
    #: Where the model was built as `lower` builds it: the output, by which the baseline knows it.
    build: str | None = None
    #: The baseline's figures, and how many findings it has hidden.
    accepted: Figures | None = None
    known: int = 0

    _drawings: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _links: dict[str, Link] = field(default_factory=dict, repr=False, compare=False)
    _start: str = field(default="float model", repr=False, compare=False)
    #: The lowerings that have begun and have given no `.pte` yet, or None outside a lowering.
    _unfinished: int | None = field(default=None, repr=False, compare=False)

    @property
    def links(self) -> dict[str, Link]:
        """Each link of the chain, the worst of all methods and lowerings. Empty outside one."""
        earlier = _STARTS[self._start]
        links = {n: k for n, k in self._links.items() if n not in earlier or k.outcome != "agrees"}
        is_open = self._unfinished or (self._unfinished == 0 and "pte" not in links)
        if is_open and links.get("pte", Link("agrees")).outcome == "agrees":
            links["pte"] = Link("unknown", "no .pte was written")
        return {name: links[name] for name in LINKS if name in links}

    @property
    def verdict(self) -> str | None:
        """The worst link's outcome: "agrees", "differs" or "unknown". None where nothing was run."""
        return worst(link.outcome for link in self.links.values())

    @property
    def start(self) -> str | None:
        """The program that the chain starts at: the latest of all lowerings'."""
        is_from_given = self._start == "float model" and "rewritten" not in self._links
        return ("given program" if is_from_given else self._start) if self.links else None

    def start_at(self, start: str) -> None:
        self._start = max(self._start, start, key=list(_STARTS).index)

    def note_link(self, name: str, link: Link) -> None:
        known = self._links.get(name, link), link
        link = min(known, key=lambda link: VERDICTS.index(link.outcome))
        proofs = [each.proved for each in known if each.proved is not None]
        proved = all(proofs) and link.outcome == "agrees" if proofs else None
        self._links[name] = replace(link, proved=proved)

    @property
    def errors(self) -> list[Finding]:
        """The errors that are not fixed."""
        return self.failing("error")

    def failing(self, fail_on: str) -> list[Finding]:
        levels = SEVERITIES[: SEVERITIES.index(fail_on) + 1]
        return [f for f in self.findings if not f.fixed and f.severity in levels]
