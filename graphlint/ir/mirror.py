"""The mirror: one read-only graph type for every stage and file format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from .delegate import Blob, Delegate
from .edit import Conversion, Edit
from .grid import Grid
from .sizes import Shape, Size, product
from .source import Source

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T")
STAGES = ("export", "edge", "partition", "delegate", "tosa", "runtime")

ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64"), 8),
    "int48": 6,
}


@dataclass(frozen=True, slots=True)
class Ref:
    """An argument that is another node's value."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Constant:
    """A tensor that is part of a TOSA operator: weights, a table, a zero point."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes
    name: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, slots=True)
class Spec:
    """One entry of a signature.

    Input roles are `user`, `parameter`, `buffer`, `constant` and `other`. Output roles are
    `user`, `other`, and the mutations `buffer`, `parameter` and `input`.
    """

    role: str
    name: str | None
    target: str | None = None

    @property
    def is_mutation(self) -> bool:
        return self.role in ("buffer", "parameter", "input")


@dataclass(frozen=True, slots=True)
class Marks:
    """What the toolchain, or a fixer, attached to a node."""

    #: The node's partition.
    tag: str | None = None
    #: The debug handle, which passes keep when they rename a node.
    handle: int | None = None
    #: In a delegate: the node of its source program that passes have made this one from.
    lineage: str | None = None
    #: The call in the model's source that the node is a part of.
    call: str | None = None
    #: Whether Arm's quantizer quantized the operator. None where it has not seen it.
    arm: bool | None = None
    #: What a live operator's schema says: how many operands it writes, and whether it gives a view.
    writes: int = 0
    is_view: bool = False
    #: Whether it was seen to give a view of its first operand, where no name or schema says so.
    is_alias: bool = False
    #: The debug text of a TOSA operator.
    location: str = ""
    #: A TOSA type that torch has none for.
    special_type: str | None = None
    #: Whether the `.pte` will hold this buffer's first contents.
    keeps_initial: bool = False
    #: Why the partitioner left the node on the CPU.
    rejected: str | None = None
    delegate: Delegate | None = None
    #: In a `.pte`: the CPU kernel's name, and whether the shape is only an upper bound.
    kernel: str | None = None
    dynamic: bool = False
    #: In a compiled file: what an integer tensor's values stand for.
    grid: Grid | None = None
    #: In a compiled file: an input's or output's name in the source model, and the order in which
    #: a fix has put that model's axes.
    name: str | None = None
    layout: tuple[int, ...] | None = None
    #: For a new node, the fx node whose metadata it inherits.
    like: Any = None
    #: Whether a convolution only stands in for a move.
    only_moves: bool = False
    conversion: Conversion | None = None


@dataclass(frozen=True)
class MethodPlan:
    """What a `.pte` says of a method besides its instructions. Sizes are in bytes."""

    arena: int
    file_size: int
    kernels: list[str]
    delegates: list[Delegate]
    #: The size of each piece of data that lies in a `.ptd` beside the file.
    external: Mapping[str, int] = field(default_factory=dict)
    #: The nodes whose values may be overwritten before they are read, each with the one that does so.
    #: None for a method that is too long to follow.
    overwritten: Mapping[str, str] | None = field(default_factory=dict)

    #: Whether the file says that it was compiled for an NPU, whatever runs there.
    for_npu: bool = False
    #: Whether its state lies in an arena that all methods must be given.
    shares_state: bool = False
    #: The nodes of state that another method has too, and that loading this one writes.
    reset_by_loading: Sequence[str] = ()
    #: Vela's estimate for all of the file's methods, where `lower` has recorded it.
    cycles: int | None = None

    @property
    def stored(self) -> int:
        return self.file_size + sum(self.external.values())


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One value and the operator that makes it.

    `op` is the same in every dialect (`permute`), and `target` is the spelling at hand
    (`aten.permute_copy.default`). `shape` is None for a value that is not one tensor.
    """

    name: str
    op: str
    target: str = ""
    args: Mapping[str, Any] = field(default_factory=dict)
    shape: Shape | None = None
    dtype: str | None = None
    dim_order: tuple[int, ...] | None = None
    source: Source | None = None
    marks: Marks = Marks()
    read: Callable[[], bytes | None] | None = None
    origin: Any = None
    inputs: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(name for _, name in references(self.args)))

    def marked(self, **marks: Any) -> Node:
        return replace(self, marks=replace(self.marks, **marks))

    def __repr__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and "float" in self.dtype

    @property
    def partition(self) -> str | None:
        """The tag of the partition that computes this node. Inputs are computed by none."""
        return None if self.op == "input" else self.marks.tag

    @property
    def blob(self) -> Blob | None:
        """What Vela compiled, if this node calls the NPU."""
        return self.marks.delegate.blob if self.marks.delegate else None

    @property
    def is_generated(self) -> bool:
        """Whether the toolchain wrote this node, so that no change to the model would remove it."""
        return self.source is not None and self.source._generated

    @property
    def elements(self) -> Size:
        return product(self.shape or ())

    @property
    def bytes(self) -> int:
        """The size of the value, or 0 if it is not known."""
        count = self.elements
        return count * ELEMENT_BYTES.get(self.dtype or "", 0) if isinstance(count, int) else 0

    @property
    def type(self) -> str:
        return "no tensor" if self.shape is None else f"{self.dtype}{list(self.shape)}"

    def describe(self) -> str:
        if self.op in ("input", "const"):
            return f"{self.name}: {self.type}"
        shown = ", ".join(repr(value)[:60] for value in self.args.values())
        return f"{self.name}: {self.type} = {self.target}({shown})"


def references(args: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each value that the arguments read, after its position: `other`, `tensors[1]`."""
    for key, value in args.items():
        if isinstance(value, Ref):
            yield key, value.name
        elif isinstance(value, tuple):
            for index, item in enumerate(value):
                if isinstance(item, Ref):
                    yield f"{key}[{index}]", item.name
                elif isinstance(item, tuple):
                    yield from references({f"{key}[{index}]": item})


def with_references(args: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The arguments, reading `names` in order in place of what they read now."""
    remaining = iter(names)

    def swap(value: Any) -> Any:
        if isinstance(value, Ref):
            return Ref(next(remaining))
        return tuple(map(swap, value)) if isinstance(value, tuple) else value

    return {key: swap(value) for key, value in args.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Mirror:
    """A graph with its signature. Nodes are in program order, inputs included.

    A mirror may be malformed: nodes name what they read, so a name can be undefined or repeated.
    """

    stage: str
    dialect: str
    nodes: list[Node]
    outputs: tuple[Any, ...]
    input_specs: tuple[Spec, ...]
    output_specs: tuple[Spec, ...]
    name: str = "forward"
    origin: Any = None
    #: None until an editor has changed the mirror, which then differs from its `origin`.
    edit: Edit | None = None
    plan: MethodPlan | None = None
    tosa_version: tuple[int, int, int, bool] = (1, 0, 0, False)
    #: Numbers for new names. Edited mirrors share them, so that no name comes twice.
    serials: Iterator[int] | None = None
    _analyses: dict[Any, Any] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"<graph {self.name}>"

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    @property
    def vela_options(self) -> tuple[str, ...]:
        return (self.edit.vela_options if self.edit else None) or ()

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: index for index, node in enumerate(self.nodes)}

    @cached_property
    def graph(self) -> nx.MultiDiGraph[str]:
        """Edges run from producer to reader, keyed by argument position, and on to `<output>`."""
        import networkx as nx

        graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
        graph.add_nodes_from((node.name, {"node": node}) for node in self.nodes)
        for node in self.nodes:
            for position, name in references(node.args):
                graph.add_edge(name, node.name, key=position)
        for position, name in references({"outputs": self.outputs}):
            graph.add_edge(name, "<output>", key=position)
        return graph

    @cached_property
    def _users(self) -> dict[str, list[Node]]:
        users: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                users.setdefault(name, []).append(node)
        return users

    def users(self, node: Node) -> list[Node]:
        return self._users.get(node.name, [])

    def operands(self, node: Node) -> list[Node]:
        return [self.by_name[name] for name in node.inputs]

    def operand(self, node: Node) -> Node:
        """The first value that a node reads."""
        return self.by_name[node.inputs[0]]

    @cached_property
    def returned(self) -> frozenset[str]:
        return frozenset(value.name for value in self.outputs if isinstance(value, Ref))

    @property
    def slots(self) -> list[tuple[int, Spec, Node]]:
        """The output slots that a node fills."""
        pairs = enumerate(zip(self.output_specs, self.outputs))
        return [(i, spec, self[v.name]) for i, (spec, v) in pairs if isinstance(v, Ref)]

    @cached_property
    def spec_of(self) -> dict[str | None, Spec]:
        return {spec.name: spec for spec in self.input_specs}

    @cached_property
    def by_target(self) -> dict[str | None, Node]:
        """Inputs under the name that a mutation uses for them."""
        specs = [spec for spec in self.input_specs if spec.name in self.by_name]
        return {spec.target or spec.name: self[spec.name or ""] for spec in specs}

    @property
    def user_inputs(self) -> list[Node]:
        return [self[s.name] for s in self.input_specs if s.role == "user" and s.name is not None]

    @cached_property
    def nested(self) -> list[tuple[Node, str, Mirror]]:
        """Branches and loop bodies, each after its node and argument."""
        return [
            (node, key, value)
            for node in self.nodes
            for key, value in node.args.items()
            if isinstance(value, Mirror)
        ]

    def walk(self) -> Iterator[Mirror]:
        yield self
        for _, _, inner in self.nested:
            yield from inner.walk()

    def with_nodes(self, change: Callable[[Node], Node]) -> Mirror:
        """The same graph, nested ones included, with other marks, lines or contents on its nodes."""

        def changed(node: Node) -> Node:
            inner = {k: v.with_nodes(change) for k, v in node.args.items() if isinstance(v, Mirror)}
            return change(replace(node, args={**node.args, **inner}) if inner else node)

        return replace(self, nodes=list(map(changed, self.nodes)))

    @property
    def has_stale_tags(self) -> bool:
        return self.edit is not None and self.edit.stale_tags

    @property
    def replaced(self) -> Mapping[str, str]:
        return self.edit.replaced if self.edit else {}

    def analysis(self, compute: Callable[..., T], *arguments: Any) -> T:
        key = compute, *arguments
        if key not in self._analyses:
            self._analyses[key] = compute(self, *arguments)
        result: T = self._analyses[key]
        return result


def plain_specs(values: Iterable[Any]) -> tuple[Spec, ...]:
    """The signature of a graph that has none of its own: everything is the user's."""
    return tuple(Spec("user", getattr(value, "name", None)) for value in values)


def bound_by_position(specs: tuple[Spec, ...], nodes: Sequence[Node]) -> tuple[Spec, ...]:
    """torch binds inputs by position. `deepcopy` renames some, and leaves the signature as it was."""
    names = [node.name for node in nodes if node.op == "input"]
    declared = [spec.name for spec in specs if spec.name is not None]
    if len(declared) != len(names):
        return specs
    stale = set(declared) - set(names)
    renamed = {old: new for old, new in zip(declared, names) if old in stale}
    return tuple(replace(s, name=renamed[s.name]) if s.name in renamed else s for s in specs)


def dim_order_of(shape: Shape, strides: Iterable[Size]) -> tuple[int, ...] | None:
    """Axes from outermost to innermost in memory, or None for the usual order."""
    weights = [(0, s) if isinstance(s, int) else (len(s.factors), s.coefficient) for s in strides]
    if len(weights) != len(shape):
        return None
    order = sorted(range(len(shape)), key=weights.__getitem__, reverse=True)
    moving = [axis for axis in order if shape[axis] != 1 and weights[axis] != (0, 0)]
    return None if moving == sorted(moving) else tuple(order)
