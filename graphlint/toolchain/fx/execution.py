"""Running an fx graph eagerly, call after call, on state of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ...analysis.quantization import output_grid
from ...analysis.state import mutated
from ...ir.mirror import Mirror, Node
from .reader import attribute

#: Gets a node and its evaluated arguments, and gives its value or NotImplemented.
Override = Callable[[fx.Node, Any, Any], Any]
Inputs = dict[str, Any]
SAMPLE_KINDS = ("normal", "distinct", "large")


def graph_module(mirror: Mirror) -> fx.GraphModule:
    origin = mirror.origin
    return origin.graph_module if isinstance(origin, ExportedProgram) else origin


def saved_inputs(mirror: Mirror) -> Inputs | None:
    examples = getattr(mirror.origin, "example_inputs", None)
    leaves = torch.utils._pytree.tree_leaves(examples) if examples else []
    names = [spec.name for spec in mirror.input_specs if spec.role == "user"]
    real = not any(type(leaf).__name__ == "FakeTensor" for leaf in leaves)
    return (
        {n: leaf for n, leaf in zip(names, leaves) if n}
        if real and len(leaves) == len(names)
        else None
    )


def seeded_inputs(mirror: Mirror, kind: str, seed: int = 0) -> Inputs:
    """Inputs of the saved sizes. Integers that may be indices are the saved ones, shuffled."""
    random = torch.Generator().manual_seed(seed)
    saved = saved_inputs(mirror) or {}
    return {n.name: _sample(mirror, n, saved.get(n.name), kind, random) for n in mirror.user_inputs}


def _sample(mirror: Mirror, node: Node, saved: Any, kind: str, random: torch.Generator) -> Any:
    fake = node.origin.meta.get("val")
    if not isinstance(fake, torch.Tensor):
        return saved if saved is not None else _hint(fake)
    shape = tuple(saved.shape) if saved is not None else tuple(map(_hint, fake.shape))
    if fake.dtype in (torch.int8, torch.uint8, torch.int16):
        limits = torch.iinfo(fake.dtype)
        return torch.randint(limits.min, limits.max + 1, shape, generator=random).to(fake.dtype)
    if fake.dtype == torch.bool:
        return (
            torch.rand(shape, generator=random) < {"normal": 0.5, "distinct": 0.1, "large": 1}[kind]
        )
    if not fake.is_floating_point():
        if saved is None:
            return torch.zeros(shape, dtype=fake.dtype)
        return saved.flatten()[torch.randperm(saved.numel(), generator=random)].reshape(shape)
    grid = output_grid(mirror, node)
    middle, spread = (
        ((grid.low + grid.high) / 2, (grid.high - grid.low) / 6) if grid else (0.0, 1.0)
    )
    values = torch.randn(shape, generator=random) * (8 if kind == "large" else 1)
    if kind == "distinct":
        values = torch.linspace(-3, 3, values.numel()).reshape(shape)
    values = (values * spread + middle).to(fake.dtype)
    return torch.empty_like(saved).copy_(values) if saved is not None else values


def _hint(size: Any) -> Any:
    return (
        size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) else size
    )


class Runner(fx.Interpreter):
    """`watched` values are kept in `seen`, and mutations in `state`. The program is not touched."""

    def __init__(
        self, mirror: Mirror, watched: Collection[str] = (), override: Override | None = None,
        weights_of: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(graph_module(mirror))
        self.extra_traceback = False
        self.mirror, self.watched, self.override = mirror, watched, override
        self.seen: dict[str, Any] = {}
        program, stored = weights_of or mirror.origin, {}
        if isinstance(program, ExportedProgram):
            stored = {**program.state_dict, **program.constants}
        self.values = {s.name: stored[s.target] for s in mirror.input_specs if s.target in stored}
        for node in self.graph.find_nodes(op="get_attr"):
            self.values[node.name] = attribute(self.module, node.target)
        self.changing = {target: node.name for target, node in mutated(mirror).items()}
        own = {s.name for s in mirror.input_specs if s.role == "buffer" and s.name in self.values}
        for name in (own | set(self.changing.values())) & self.values.keys():
            self.values[name] = self.values[name].detach().clone()

    @property
    def state(self) -> dict[str, Any]:
        return {target: self.values[name] for target, name in self.changing.items()}

    def call(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The user's outputs of one call."""
        self.values |= {name: _own(value) for name, value in inputs.items()}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            results = torch.utils._pytree.tree_leaves(self.run(enable_io_processing=False))
        pairs = list(zip(self.mirror.output_specs, map(_own, results)))
        self.values |= {self.changing[s.target or ""]: value for s, value in pairs if s.is_mutation}
        return [value for spec, value in pairs if not spec.is_mutation]

    def run_node(self, n: fx.Node) -> Any:
        if n.op in ("placeholder", "get_attr"):
            value = self.values.get(n.name, n.meta.get("val"))
        elif n.op == "call_module" and n.target == "_guards_fn":
            value = None
        else:
            value = NotImplemented
            if self.override and n.op == "call_function":
                value = self.override(n, *self.fetch_args_kwargs_from_env(n))
            value = super().run_node(n) if value is NotImplemented else value
        if n.name in self.watched:
            self.seen[n.name] = _own(value)
        return value


def _own(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value
