"""The graph JSON that `torch.export.save`, `exir.save` and ETRecords share."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import GraphlintError
from ..ir import sizes
from ..ir.mirror import Marks, Mirror, Node, Ref, Spec, bound_by_position, dim_order_of, plain_specs
from ..ir.operators import canonical
from ..ir.source import Source, locate
from . import limits
from .vela_blob import describe_delegate

DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16",
    14: "uint16", 15: "float8_e5m2", 16: "float8_e4m3fn", 28: "uint16", 29: "float8_e4m3fn",
    30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu",
    34: "uint32", 35: "uint64",
}  # fmt: skip
_MEMORY_FORMATS = {
    1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format",
}  # fmt: skip
INPUT_ROLES = {
    "user_input": "user", "constant_input": "user", "parameter": "parameter", "buffer": "buffer",
    "tensor_constant": "constant", "constant_tensor": "constant",
}  # fmt: skip
OUTPUT_ROLES = {
    "user_output": "user", "buffer_mutation": "buffer", "parameter_mutation": "parameter",
    "user_input_mutation": "input",
}  # fmt: skip
#: Arm's partitioner takes only the operators that its quantizer has marked with this key.
ARM_MARK = "_arm_annotation_info"
_TARGET_KEYS = ("parameter_name", "buffer_name", "tensor_constant_name", "user_input_name")
_PREFIXES = (
    "torch.ops.", "executorch.exir.dialects.edge.ops.", "executorch.exir.dialects.backend.ops.", "_",
)  # fmt: skip
_TORCH_SCHEMA, _EXIR_SCHEMA = 8, 5

Readers = Mapping[str, Callable[[], bytes | None]]


def parse_json(text: bytes) -> Any:
    containers = text.count(b"{") + text.count(b"[")
    limits.require(containers, limits.MAX_JSON_CONTAINERS, "the number of JSON objects")
    try:
        return json.loads(text)
    except RecursionError:
        raise GraphlintError("the graph's JSON is nested beyond graphlint's limit") from None


def is_exir(program: Any) -> bool:
    return _major_version(program) <= _EXIR_SCHEMA


def _major_version(program: Any) -> int:
    version = program["schema_version"]
    return version if isinstance(version, int) else int(version["major"])


def read_program(
    program: Any, name: str, readers: Readers | None = None, depth: int = 0
) -> Iterator[Mirror]:
    """The program's mirror, then those of its delegates."""
    major = _major_version(program)
    if major not in (_TORCH_SCHEMA, _EXIR_SCHEMA):
        raise GraphlintError(
            f"graph schema {major} is not read, only torch's {_TORCH_SCHEMA} (torch 2.6 and later) "
            f"and ExecuTorch's {_EXIR_SCHEMA}; export the model again"
        )
    module = program["graph_module"]
    edge = depth > 0 or "EDGE" in [*program.get("verifiers", ()), program.get("dialect")]
    stage = "delegate" if depth else "edge" if edge else "export"
    reader = _GraphReader(module["graph"], stage, depth)
    mirror = reader.mirror(name)
    signature = module["signature"]
    inputs = tuple(reader.spec(s, INPUT_ROLES) for s in signature["input_specs"])
    inputs = bound_by_position(inputs, mirror.nodes)
    outputs = tuple(reader.spec(s, OUTPUT_ROLES) for s in signature["output_specs"])
    reads = {s.name: readers[s.target or ""] for s in inputs if readers and s.target in readers}
    nodes = [replace(n, read=reads[n.name]) if n.name in reads else n for n in mirror.nodes]
    yield replace(mirror, nodes=nodes, input_specs=inputs, output_specs=outputs)
    for node_name, inner in reader.delegates:
        yield from read_program(inner, f"{name}/{node_name}", depth=depth + 1)


def _only(union: Any) -> tuple[str, Any]:
    if len(union) == 1:
        return next(iter(union.items()))
    (entry,) = [(key, value) for key, value in union.items() if value is not None]
    return entry


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name is not text")
    return value


def _size(union: Any) -> sizes.Size:
    kind, value = _only(union)
    return int(value) if kind == "as_int" else sizes.parse(value["expr_str"])


def _source(metadata: Any) -> Source | None:
    innermost = metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
    return locate(metadata.get("stack_trace", ""), innermost[1] if len(innermost) > 2 else "")


class _GraphReader:
    def __init__(self, graph: Any, stage: str, depth: int) -> None:
        limits.require(depth, limits.MAX_NESTING, "the nesting of graphs")
        limits.require(len(graph["nodes"]), limits.MAX_NODES, "the number of nodes")
        self.graph, self.stage, self.depth = graph, stage, depth
        self.delegates: list[tuple[str, Any]] = []

    def mirror(self, name: str) -> Mirror:
        values = [self.argument(value) for value in self.graph["inputs"]]
        inputs = [self.node(value.name, "input") for value in values if isinstance(value, Ref)]
        calls = [n for i, call in enumerate(self.graph["nodes"]) for n in self.call(call, i)]
        outputs = tuple(self.argument(value) for value in self.graph["outputs"])
        dialect = "aten" if self.stage == "export" else "edge"
        specs = plain_specs(inputs), plain_specs(v if isinstance(v, Ref) else 0 for v in outputs)
        return Mirror(self.stage, dialect, inputs + calls, outputs, *specs, name=name)

    def spec(self, union: Any, roles: Mapping[str, str]) -> Spec:
        kind, spec = _only(union)
        value = spec.get("arg", {})
        value = Ref(_text(value["name"])) if "name" in value else value and self.argument(value)
        target = next((_text(spec[key]) for key in _TARGET_KEYS if key in spec), None)
        return Spec(
            roles.get(kind, "other"), value.name if isinstance(value, Ref) else None, target
        )

    def node(self, name: str, target: str, **fields: Any) -> Node:
        if meta := self.graph["tensor_values"].get(name):
            limits.require(len(meta["sizes"]), limits.MAX_RANK, f"the rank of {name}")
            fields["shape"] = shape = tuple(map(_size, meta["sizes"]))
            fields["dtype"] = DTYPES.get(meta["dtype"], "unknown")
            fields["dim_order"] = dim_order_of(shape, map(_size, meta["strides"]))
        return Node(name, canonical(target), target, **fields)

    def call(self, call: Any, index: int) -> Iterator[Node]:
        target = call["target"]
        for prefix in _PREFIXES:
            target = target.removeprefix(prefix)
        if target == "operator.getitem":
            target = "getitem"
        by_position = target.startswith(("operator.", "getitem"))
        args = {
            (not by_position and _text(entry["name"])) or f"arg{i}": self.argument(entry["arg"])
            for i, entry in enumerate(call["inputs"])
        }
        results = [self.argument(value) for value in call["outputs"]]
        wrapped = target.startswith("higher_order.") and not call.get("is_hop_single_tensor_return")
        single = len(results) == 1 and isinstance(results[0], Ref) and not wrapped
        name = results[0].name if single else call.get("name") or f"{canonical(target)}__{index}"
        metadata = call["metadata"]
        custom = metadata.get("custom", "")
        marks = own = Marks(
            call=_text(metadata.get("torch_fn") or "").split(";")[0] or None,
            arm='"quantized": false' not in custom if ARM_MARK in custom else None,
        )
        if canonical(target) == "delegate":
            own = replace(marks, delegate=self.delegate(name, args.pop(next(iter(args)))))
        source = _source(metadata)
        yield self.node(_text(name), target, args=args, source=source, marks=own)
        if len(results) == 1 and isinstance(results[0], tuple):
            results = list(results[0])
        yield from () if single else self.items(name, results, source=source, marks=marks)

    def items(self, name: str, results: Sequence[Any], **fields: Any) -> Iterator[Node]:
        """A result may be a list of tensors in its turn."""
        for position, result in enumerate(results):
            picks = {"arg0": Ref(name), "arg1": position}
            if isinstance(result, tuple):
                yield self.node(inner := f"{name}__{position}", "getitem", args=picks, **fields)
                yield from self.items(inner, result, **fields)
            elif isinstance(result, Ref) and not result.name.endswith(f"_unused_{position}"):
                yield self.node(result.name, "getitem", args=picks, **fields)

    def delegate(self, name: str, text: str) -> Any:
        lowered = parse_json(text.encode())
        self.delegates.append((name, lowered["original_module"]))
        specs = {s["key"]: base64.b64decode(s["value"]) for s in lowered["compile_specs"]}
        blob = base64.b64decode(lowered["processed_bytes"])
        return describe_delegate(_text(lowered["backend_id"]), specs, memoryview(blob))

    def argument(self, union: Any) -> Any:
        kind, value = _only(union)
        if kind == "as_none":
            return None
        if kind == "as_name":
            return Ref(_text(value))
        if kind in ("as_tensor", "as_custom_obj"):
            return Ref(_text(value if isinstance(value, str) else value["name"]))
        if kind == "as_tensors":
            return tuple(Ref(_text(item["name"])) for item in value)
        if kind == "as_nested_tensors":
            return tuple(self.argument({"as_tensors": item}) for item in value)
        if kind.startswith(("as_sym_", "as_optional_tensor")):
            several = kind.endswith("s")
            return tuple(map(self.argument, value)) if several else self.argument(value)
        if kind == "as_graph":
            inner = _GraphReader(value["graph"], self.stage, self.depth + 1)
            return inner.mirror(_text(value["name"]))
        return _literal(kind, value)


def _literal(kind: str, value: Any) -> Any:
    if kind == "as_float":
        return float(value)
    if kind == "as_floats":
        return tuple(map(float, value))
    if kind == "as_scalar_type":
        return DTYPES.get(value, "unknown")
    if kind == "as_memory_format":
        return _MEMORY_FORMATS.get(value, "unknown")
    if kind == "as_layout":
        return "strided" if value == 7 else f"layout {value}"
    if kind == "as_device":
        return _text(value["type"])
    if isinstance(value, list):
        return tuple(_literal("", item) for item in value)
    return json.dumps(value, sort_keys=True) if isinstance(value, dict) else value
