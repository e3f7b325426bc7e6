"""Faults to plant in the stock toolchain: each patches one of its functions, at one link."""

from __future__ import annotations

import importlib
import itertools
import random
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest.mock import patch

import networkx as nx
import torch
from executorch.backends.arm._passes.arm_pass_manager import ArmPassManager
from executorch.backends.arm.ethosu import EthosUBackend
from executorch.backends.arm.quantizer import EthosUQuantizer
from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend
from executorch.exir.dialects._ops import ops as edge_ops
from executorch.exir.pass_base import ExportPass, PassResult
from executorch.exir.passes import MemoryPlanningPass
from torch import fx
from tosa_faults import FAULTS, OTHER, changes_a_result, written
from tosa_serializer import TosaSerializer

from graphlint.compat.internals import tree_leaves
from graphlint.formats.tosa import read_tosa

_FX = "operator", "operand", "attribute", "constant"
#: The places in the toolchain, and the kinds of fault that each can have.
PLACES = {
    "rewrite": _FX,
    "conversion": (*_FX, "scale"),
    "edge pass": (*_FX, "scale", "bias"),
    "Arm pass": (*_FX, "scale", "bias"),
    "serializer": tuple(FAULTS),
    "Vela": tuple(FAULTS),
    "file": ("binding", "address"),
    "plan": ("address",),
    "XNNPACK": (*_FX, "bias"),
}
_CONVOLUTIONS = "conv2d", "convolution"
_CALLS = 8


@dataclass
class Plant:
    """One fault. It picks its victim when it first acts, and does the same whenever that recurs."""

    place: str
    kind: str
    chance: random.Random
    #: The model's file, and the line of each of its layers that becomes a table.
    file: str = ""
    tables: list[int] = field(default_factory=list)
    #: The lines that read the model's inputs, and those that make its outputs.
    ends: tuple[set[int], set[int]] = field(default_factory=lambda: (set(), set()))
    stored: dict[str, Any] = field(default_factory=dict)

    victim: Any = None
    what: str = ""
    #: The lines at which a finding is right, and whether the fault changes a result on some input.
    lines: set[int] = field(default_factory=set)
    counts: bool = False

    def __post_init__(self) -> None:
        self.seed = self.chance.random()

    def line_of(self, node: fx.Node) -> int | None:
        found = re.findall(
            f'{re.escape(self.file)}", line (\\d+)', node.meta.get("stack_trace") or ""
        )
        return int(found[-1]) if found else None

    def hold(self, program: Any) -> None:
        signature = program.graph_signature
        buffers = {**signature.inputs_to_buffers, **signature.inputs_to_parameters}.items()
        self.stored = {name: program.state_dict[target] for name, target in buffers}

    def passes(self) -> list[ExportPass]:
        return [PlantedPass(self)] * (self.place == "edge pass")

    @contextmanager
    def planted(self, quantizer: type = EthosUQuantizer) -> Iterator[None]:
        conversion = importlib.import_module("torchao.quantization.pt2e.quantize_pt2e")
        pipeline = ArmPassManager, "transform_to_backend_pipeline"
        traces: dict[str, int | None] = {}

        def with_pass(original: Any, manager: Any, *args: Any, **kwargs: Any) -> Any:
            manager.add_pass(PlantedPass(self))
            self.hold(kwargs.get("exported_program") or args[0])
            return original(manager, *args, **kwargs)

        def note_lines(module: Any, *_: Any) -> None:
            traces.clear()
            traces.update({node.name: self.line_of(node) for node in module.graph.nodes})

        def miscompile(original: Any, tosa: bytes, *args: Any, **kwargs: Any) -> Any:
            return original(self.in_tosa(tosa, traces) or tosa, *args, **kwargs)

        def in_xnnpack(original: Any, program: Any, specs: Any) -> Any:
            self.hold(program)
            self.in_graph(program.graph_module)
            return original(program, specs)

        patches = {
            "XNNPACK": [(XnnpackBackend, "preprocess", in_xnnpack)],
            "rewrite": [(quantizer, "transform_for_annotation", _after(lambda m, *_: self.in_graph(m)))],
            "conversion": [(conversion, "constant_fold", _after(lambda _, m, *__: self.in_graph(m)))],
            "Arm pass": [(*pipeline, with_pass)],
            "serializer": [
                (*pipeline, _after(note_lines)),
                (TosaSerializer, "serialize", _after(lambda data, *_: self.in_tosa(data, traces))),
            ],
            "Vela": [(*pipeline, _after(note_lines)), (EthosUBackend, "_compile_tosa_flatbuffer", miscompile)],
            "binding": [(EthosUBackend, "_compile_tosa_flatbuffer", _after(self.in_blob))],
            "address": [(MemoryPlanningPass, "run", _after(self.in_plan))],
        }  # fmt: skip
        with _patched(patches.get(self.kind) or patches.get(self.place, [])):
            yield

    def in_graph(self, module: fx.GraphModule) -> None:
        nodes = (n for n in module.graph.nodes if n.op == "call_function" and self.line_of(n))
        edits = {(self.line_of(n), _op(n)): (n, _edit(self.kind, n, self.stored)) for n in nodes}
        edits = {key: pair for key, pair in edits.items() if pair[1]}
        is_first = self.victim is None
        if is_first and edits:
            self.victim = self.chance.choice(list(edits))
        # A user's pass writes to a weight of the exported program, which later runs share.
        if self.victim not in edits or (
            self.place == "edge pass" and self.kind in ("constant", "bias") and not is_first
        ):
            return
        node, edit = edits[self.victim]
        before = _values(module, self.stored) if is_first else []
        producer = _producer(node)
        edit()
        module.recompile()
        if is_first:
            self.what, self.lines = _op(node), {self.victim[0]}
            self.lines |= {self.line_of(producer) or 0} if self.kind == "scale" else set()
            after = _values(module, self.stored)
            self.counts = not all(map(torch.equal, before, after))

    def in_tosa(self, data: Any, traces: dict[str, int | None]) -> bytes | None:
        graph, edits, seen = read_tosa(bytes(data), "forward"), {}, Counter[Any]()
        for node in (node for node in graph.nodes if node.inputs):
            line = traces.get(node.name)
            seen[key := (node.target, node.args.get("table") or line)] += 1
            if key[1] and (wrong := FAULTS[self.kind](graph, node, random.Random(self.seed))):
                edits[(*key, seen[key])] = node, wrong
        is_first = self.victim is None
        if is_first and edits:
            self.victim = self.chance.choice(list(edits))
        if self.victim not in edits:
            return None
        node, wrong = edits[self.victim]
        if is_first:
            self.what, self.counts = node.target, changes_a_result(graph, wrong)
            self.lines = self._lines_of(graph, node, traces)
        return written(wrong)

    def _lines_of(self, graph: Any, node: Any, traces: dict[str, int | None]) -> set[int]:
        """A table has lost its line, which lies between those of its operand and its first reader."""
        if line := traces.get(node.name):
            return {line}
        first, last = (
            [line for name in names(graph.graph, node.name) if (line := traces.get(name))]
            for names in (nx.ancestors, nx.descendants)
        )
        return {at for at in self.tables if max(first, default=0) <= at <= min(last, default=at)}

    def in_blob(self, result: Any, *_: Any) -> Any:
        """The first two entries of a table change places."""
        self.what = self.what or self.chance.choice(["inputs", "outputs"])
        blob = bytearray(getattr(result, "processed_bytes", result))
        at = blob.rindex(self.what.encode().ljust(16, b"\0"))
        size, count = struct.unpack_from("<I12xi", blob, at + 16)
        row, first = (size - 4) // count, at + 36
        if count > 1:
            rows = blob[first : first + 2 * row]
            blob[first : first + 2 * row] = rows[row:] + rows[:row]
            self.lines, self.counts = self.ends[self.what == "outputs"], True
        is_plain = isinstance(result, bytes)
        return bytes(blob) if is_plain else replace(result, processed_bytes=bytes(blob))

    def in_plan(self, result: Any, *_: Any) -> None:
        """A tensor is put on another of its size that is still to be read."""
        specs = {
            node: spec
            for node in result.graph_module.graph.nodes
            if getattr(spec := node.meta.get("spec"), "mem_offset", None) is not None
        }
        pairs = [
            (a, b)
            for a, b in itertools.permutations(specs, 2)
            if specs[a].lifetime[0] < specs[b].lifetime[0] < specs[a].lifetime[1] - 1
            and specs[a].allocated_memory == specs[b].allocated_memory
        ]
        early, late = self.chance.choice(pairs)
        specs[late].mem_offset = specs[early].mem_offset
        self.what, self.counts = f"{late.name} on {early.name}", True
        is_input = any("delegate" in user.name for node in (early, late) for user in node.users)
        self.lines = self.ends[not is_input and early.op != "placeholder"]


class PlantedPass(ExportPass):
    _passes_required_after: frozenset[Any] = frozenset()

    def __init__(self, plant: Plant) -> None:
        super().__init__()
        self.plant = plant

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        self.plant.in_graph(graph_module)
        return PassResult(graph_module, True)


def _after(change: Callable[..., Any]) -> Callable[..., Any]:
    """`change` gets a function's result and arguments, and may give another result."""

    def wrapper(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        changed = change(result, *args)
        return result if changed is None else changed

    return wrapper


@contextmanager
def _patched(patches: list[Any]) -> Iterator[None]:
    if not patches:
        yield
        return
    owner, name, wrapper = patches[0]
    original = getattr(owner, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    is_static = isinstance(vars(owner).get(name), staticmethod)
    with (
        patch.object(owner, name, staticmethod(function) if is_static else function),
        _patched(patches[1:]),
    ):
        yield


def _op(node: fx.Node) -> str:
    schema = getattr(node.target, "_schema", None)
    return schema.name.partition("::")[2].removesuffix("_copy") if schema else ""


def _producer(node: fx.Node) -> fx.Node:
    node = node.all_input_nodes[0]
    while "quantize" in _op(node) or node.name.startswith("getitem"):
        node = node.all_input_nodes[0]
    return node


def _has_its_shape(operand: fx.Node, node: fx.Node) -> bool:
    """A dequantize that conversion has just made has no shape yet."""
    while "val" not in operand.meta and operand.all_input_nodes:
        operand = operand.all_input_nodes[0]
    return len({getattr(n.meta.get("val"), "shape", None) for n in (operand, node)}) == 1


def _edit(kind: str, node: fx.Node, stored: dict[str, Any]) -> Callable[[], Any] | None:
    """What brings a fault of this kind into a node, if it can have one. Shapes stay."""
    op, args = _op(node), node.args

    def with_args(*new: Any) -> Callable[[], None]:
        return lambda: setattr(node, "args", new)

    if kind == "operator" and op in OTHER:
        ops = edge_ops.edge.aten if hasattr(node.target, "to_out_variant") else torch.ops.aten
        packet = getattr(ops, OTHER[op])
        return lambda: setattr(
            node, "target", packet.Tensor if OTHER[op] in ("add", "sub") else packet.default
        )
    if kind == "operand" and op == "sub" and isinstance(args[1], fx.Node):
        return with_args(args[1], args[0])
    if kind == "operand" and op in ("add", "mul", "maximum") and _has_its_shape(args[0], node):
        return with_args(args[0], args[0])
    if kind == "operand" and op == "cat":
        return with_args(args[0][::-1], *args[1:])
    if kind == "attribute" and op in ("pad", "constant_pad_nd"):
        return with_args(args[0], args[1][::-1], *args[2:])
    if kind == "attribute" and op == "permute" and len(args[1]) == 4:
        return with_args(args[0], [0, 2, 1, 3])
    if kind == "attribute" and op == "hardtanh":
        return with_args(args[0], args[1] / 4, args[2])
    if kind == "attribute" and op in _CONVOLUTIONS and len(args) > 4 and list(args[4]) == [1, 1]:
        return with_args(*args[:4], [2, 2], [2, 2], *args[6:])
    if kind == "constant" and op in (*_CONVOLUTIONS, "linear"):
        weight = args[1].all_input_nodes[0] if args[1].all_input_nodes else args[1]
        return lambda: _held(weight, stored).data[1].neg_()
    if kind == "bias" and op in (*_CONVOLUTIONS, "linear") and len(args) > 2 and args[2]:
        return lambda: one_step_more(node, stored)
    if kind == "scale" and op in (*_CONVOLUTIONS, "add", "sub", "mul", "sigmoid", "tanh"):
        reader = args[0]
        if _op(reader) == "dequantize_per_tensor" and len(reader.users) == 1:
            return lambda: reader.update_arg(1, reader.args[1] * 1.5)
    return None


def one_step_more(node: fx.Node, stored: dict[str, Any]) -> None:
    """XNNPACK's quantizer leaves a bias in float."""
    bias = node.args[2]
    while "quantize" not in _op(node):
        node = next(iter(node.users))
    step = torch.tensor(node.args[1])
    if "dequantize" in _op(bias):
        bias, scale = bias.args[:2]
        step = (
            (step / (_held(scale, stored) if isinstance(scale, fx.Node) else scale)).round().int()
        )
    _held(bias, stored).data.add_(step)


def _held(node: fx.Node, stored: dict[str, Any]) -> Any:
    if node.op == "placeholder":
        return stored.get(node.name)
    return fx.Interpreter(node.graph.owning_module).fetch_attr(node.target)


def _values(module: fx.GraphModule, stored: dict[str, Any]) -> list[Any]:
    """A graph's outputs, for a few inputs like those of calibration."""
    noise, outputs = torch.Generator().manual_seed(0), []
    state = [(buffer, buffer.clone()) for buffer in module.buffers()]

    def drawn(node: fx.Node) -> Any:
        fake = node.meta["val"]
        values = torch.randn(tuple(fake.shape), generator=noise)
        if fake.dtype in (torch.int8, torch.int16):
            return (values.clamp(-4, 4) / 4 * torch.iinfo(fake.dtype).max).to(fake.dtype)
        return values if fake.is_floating_point() else (8 * values).abs().to(fake.dtype)

    for _ in range(_CALLS):
        nodes = module.graph.find_nodes(op="placeholder")
        inputs = [stored[n.name].clone() if n.name in stored else drawn(n) for n in nodes]
        with torch.no_grad():
            results = fx.Interpreter(module).run(*inputs, enable_io_processing=False)
        outputs += [value.clone() for value in tree_leaves(results)]
    for buffer, contents in state:
        buffer.data.copy_(contents)
    return outputs
