"""Running an fx graph eagerly, call after call, on state of its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ...analysis import once
from ...analysis.aliasing import is_steady
from ...analysis.state import constants, mutated
from ...compat.internals import attribute, tree_leaves
from ...ir.call import Call
from ...ir.mirror import Mirror
from ...ir.operators import may_alias

#: Gets a node and its evaluated arguments, and gives its value or NotImplemented.
Override = Callable[[fx.Node, Any, Any], Any]
#: For no more calls than these, a second copy of the weights is not worth its memory.
_FEW_CALLS = 2


def graph_module(mirror: Mirror) -> fx.GraphModule:
    origin = mirror.origin
    return origin.graph_module if isinstance(origin, ExportedProgram) else origin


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


@once
def dequantized_weights(graph: Mirror) -> set[str]:
    """The nodes that dequantize a stored tensor, and whose results nothing writes to."""
    fixed = [
        node for node in graph.nodes if node.op == "dequantize" and node.name in constants(graph)
    ]
    return {n.name for n in fixed if graph.operand(n).op == "input" and is_steady(graph, n)}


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
        self._calls, self._weights = 0, dict[str, Any]()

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

    def outputs(self, call: Call) -> list[Any]:
        """For inputs by position."""
        return self.call(dict(zip((node.name for node in self.mirror.user_inputs), call)))

    def call(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The user's outputs of one call."""
        self.values |= {name: _own(value) for name, value in inputs.items()}
        self._calls += 1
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
            value = self._remembered(n) if value is NotImplemented else value
        if n.name in self.watched:
            self.seen[n.name] = self.kept(value)
        return value

    def kept(self, value: Any) -> Any:
        return _own(value)

    def _remembered(self, n: fx.Node) -> Any:
        """In a long row of calls, dequantizing the weights would take most of the time."""
        if self._calls <= _FEW_CALLS or n.name not in dequantized_weights(self.mirror):
            return self._evaluated(n)
        if n.name not in self._weights:
            self._weights[n.name] = self._evaluated(n)
        return self._weights[n.name]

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
