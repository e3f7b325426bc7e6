"""Running an fx graph eagerly, call after call, on state of its own."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ...analysis.quantization import output_grid
from ...analysis.state import mutated
from ...compat.internals import attribute, tree_leaves
from ...ir.mirror import Mirror, Node
from ...ir.operators import may_alias

#: Gets a node and its evaluated arguments, and gives its value or NotImplemented.
Override = Callable[[fx.Node, Any, Any], Any]
Inputs = dict[str, Any]
#: How far beyond its example a size is tried, where its range goes further.
_FAR = 61
SAMPLE_KINDS = ("normal", "distinct", "large")


def graph_module(mirror: Mirror) -> fx.GraphModule:
    origin = mirror.origin
    return origin.graph_module if isinstance(origin, ExportedProgram) else origin


def saved_inputs(mirror: Mirror) -> Inputs | None:
    examples = getattr(mirror.origin, "example_inputs", None)
    leaves = tree_leaves(examples) if examples else []
    names = [spec.name for spec in mirror.input_specs if spec.role == "user"]
    real = not any(type(leaf).__name__ == "FakeTensor" for leaf in leaves)
    return (
        {n: leaf for n, leaf in zip(names, leaves) if n}
        if real and len(leaves) == len(names)
        else None
    )


def size_choices(mirror: Mirror, as_declared: bool = False) -> list[dict[Any, int]]:
    """Values for the symbols in the inputs' sizes: all at one end of their range, then each alone.

    `as_declared` takes the ends that a `.pte` has, in which an unbounded size ends at its example.
    """
    fakes = [node.origin.meta.get("val") for node in mirror.user_inputs]
    sizes = [
        size for fake in fakes for size in getattr(fake, "shape", ()) if not isinstance(size, int)
    ]
    ends: dict[Any, tuple[int, int]] = {}
    for size in sizes:
        environment = size.node.shape_env
        ranges = {**environment.var_to_range, **getattr(mirror.origin, "range_constraints", {})}
        for symbol in size.node.expr.free_symbols & ranges.keys():
            # torch assumes a size of 2 or more while it traces, and then accepts 1 all the same.
            low, high = int(max(ranges[symbol].lower, 0)), ranges[symbol].upper
            ends[symbol] = 1 if low <= 2 else low, int(min(high, max(_hint(size), low) + _FAR))
            if as_declared:
                example = environment.size_hint(symbol)
                ends[symbol] = max(low, 1), int(high if high < sys.maxsize - 1 else example)
    choices = [{symbol: pair[side] for symbol, pair in ends.items()} for side in (0, 1)]
    choices += [choices[1] | {symbol: low} for symbol, (low, _) in list(ends.items())[:4]]
    return [choice for i, choice in enumerate(choices) if choice and choice not in choices[:i]]


def seeded_inputs(
    mirror: Mirror, kind: str, seed: int = 0, sizes: Mapping[Any, int] | None = None
) -> Inputs:
    """Inputs of the saved sizes, or with these symbols. Integers that may be indices are the saved ones."""
    random = torch.Generator().manual_seed(seed)
    saved = saved_inputs(mirror) or {}
    return {
        n.name: _sample(mirror, n, saved.get(n.name), kind, random, sizes)
        for n in mirror.user_inputs
    }


def _sample(
    mirror: Mirror, node: Node, saved: Any, kind: str, random: torch.Generator,
    sizes: Mapping[Any, int] | None,
) -> Any:  # fmt: skip
    fake = node.origin.meta.get("val")
    if not isinstance(fake, torch.Tensor):
        return saved if saved is not None else _hint(fake)
    shape = tuple(saved.shape) if saved is not None else tuple(map(_hint, fake.shape))
    if sizes:
        shape = tuple(n if isinstance(n, int) else int(n.node.expr.subs(sizes)) for n in fake.shape)
        saved = saved if saved is not None and shape == saved.shape else None
    if fake.dtype in (torch.int8, torch.uint8, torch.int16):
        limits = torch.iinfo(fake.dtype)
        values = torch.randint(limits.min, limits.max + 1, shape, generator=random)
        ends = torch.where(
            torch.arange(values.numel()).reshape(shape) % 2 == 0, limits.min, limits.max
        )
        return (ends if kind == "large" else values).to(fake.dtype)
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


def stored_values(mirror: Mirror, weights_of: Any = None) -> dict[str, Any]:
    """The parameters, buffers and constants of a graph, by their nodes' names."""
    program, module = weights_of or mirror.origin, graph_module(mirror)
    stored = (
        {**program.state_dict, **program.constants} if isinstance(program, ExportedProgram) else {}
    )
    values = {s.name: stored[s.target] for s in mirror.input_specs if s.name and s.target in stored}
    return values | {
        n.name: attribute(module, n.target) for n in module.graph.find_nodes(op="get_attr")
    }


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
        self.values = stored_values(mirror, weights_of)
        self.changing = {target: node.name for target, node in mutated(mirror).items()}
        own = {s.name for s in mirror.input_specs if s.role == "buffer" and s.name in self.values}
        own |= set(self.changing.values()) & self.values.keys()
        memory = {storage_of(self.values[name]) for name in own} - {None}
        # Copied together, tensors that share memory still do.
        sharing = {k: v.detach() for k, v in self.values.items() if storage_of(v) in memory}
        self.values |= copy.deepcopy(sharing)
        #: For each output of the latest call, the inputs, state and outputs whose memory it shares.
        self.aliases: list[set[Any]] = []
        self.layouts: list[Any] = []
        #: The operator that raised, if one did.
        self.failed: str | None = None

    @property
    def state(self) -> dict[str, Any]:
        return {
            target: self.values[name]
            for target, name in self.changing.items()
            if name in self.values
        }

    def start_from(self, state: Mapping[str, Any]) -> None:
        for target, own in self.state.items():
            if target in state and own.shape == state[target].shape:
                own.copy_(state[target])

    def call(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The user's outputs of one call."""
        self.values |= {name: _own(value) for name, value in inputs.items()}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            results = tree_leaves(self.run(enable_io_processing=False))
            pairs = list(zip(self.mirror.output_specs, results))
            updates = [
                (spec.target or "", _own(value)) for spec, value in pairs if spec.is_mutation
            ]
            for target, value in updates:
                self.values[self.changing[target]].copy_(value)
        # Where an output is also a mutation's value, torch returns the mutated tensor itself.
        stored = {
            spec.name: self.values[self.changing[spec.target or ""]]
            for spec, _ in pairs
            if spec.is_mutation
        }
        outputs = [stored.get(spec.name, value) for spec, value in pairs if not spec.is_mutation]
        owners = [(key, storage_of(v)) for key, v in (*self.values.items(), *enumerate(outputs))]
        self.aliases = [{k for k, at in owners if at and at == storage_of(v)} for v in outputs]
        self.layouts = list(map(_layout, outputs))
        return list(map(_own, outputs))

    def run_node(self, n: fx.Node) -> Any:
        if n.op in ("placeholder", "get_attr"):
            value = self.values.get(n.name, n.meta.get("val"))
        elif n.op == "call_module" and n.target == "_guards_fn":
            value = None
        else:
            value = NotImplemented
            if self.override and n.op == "call_function":
                value = self.override(n, *self.fetch_args_kwargs_from_env(n))
            value = self._evaluated(n) if value is NotImplemented else value
        if n.name in self.watched:
            self.seen[n.name] = self.kept(value)
        return value

    def kept(self, value: Any) -> Any:
        return _own(value)

    def _evaluated(self, n: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        try:
            return self._in_any_layout(n, args, kwargs)
        except Exception:
            self.failed = n.name
            raise

    def _in_any_layout(self, n: fx.Node, args: Any, kwargs: Any) -> Any:
        """Some of torch's kernels have limits in one memory format, which are none of the program's."""
        try:
            return getattr(self, n.op)(n.target, args, kwargs)
        except RuntimeError:
            node = self.mirror.by_name.get(n.name)
            is_aten = node and node.target.startswith("aten.") and not may_alias(node)
            strided = [isinstance(v, torch.Tensor) and not v.is_contiguous() for v in args]
            if not is_aten or not any(strided):
                raise
            plain = [v.contiguous() if is_strided else v for v, is_strided in zip(args, strided)]
            return getattr(self, n.op)(n.target, tuple(plain), kwargs)


def storage_of(value: Any) -> int | None:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return (value.untyped_storage().data_ptr() or None) if is_dense and not value.is_meta else None


def _layout(value: Any) -> Any:
    if storage_of(value) is None:
        return None
    return [
        stride for size, stride in zip(value.shape, value.stride()) if size > 1
    ], value.requires_grad


def _own(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def as_array(value: Any) -> Any:
    """Narrow floats are widened, for arithmetic on them."""
    if not isinstance(value, torch.Tensor):
        return value.astype("float32") if getattr(value, "dtype", None) == "float16" else value
    is_narrow = value.is_floating_point() and value.element_size() < 4
    return (value.float() if is_narrow else value).detach().to_dense().numpy(force=True)


def as_input(value: Any) -> Any:
    """An array of the tensor's own type, as a `.pte` takes it."""
    is_half = getattr(value, "dtype", None) is torch.float16
    return as_array(value).astype("float16") if is_half else as_array(value)


def share_state(runners: Sequence[Runner], targets: Sequence[str]) -> None:
    tensors: dict[str, Any] = {}
    for runner in runners:
        for target in (target for target in targets if target in runner.mirror.by_target):
            name = runner.mirror.by_target[target].name
            runner.values[name] = tensors.setdefault(target, runner.values[name].clone())
