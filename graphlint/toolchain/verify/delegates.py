"""The link from a delegate's source program to its TOSA graph: a proof, and tests for what is not proved."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ...analysis.by_heads import by_heads, whole_name
from ...analysis.state import constants, mutated
from ...errors import Declined
from ...formats.tosa_writer import is_writable
from ...ir.call import Call
from ...ir.counterexample import Operand, in_words
from ...ir.difference import difference
from ...ir.mirror import Mirror, Node
from ...native.memory import release_memory
from ...native.threads import meanwhile
from ...native.worker import Worker
from ...rules.failures import Mismatch
from ...rules.tables import CoarseTable, Tables
from ...tosa.ops import NUMPY_TYPES, Array, array, dims
from ...tosa.probes import is_large
from ...tosa.reference import require_valid
from ...tosa.running import tensors
from ...tosa.wide_tables import LOWEST, as_function
from ...vela.oracle import Oracle
from ..accuracy.tables import as_tabled, tables_for
from ..fx.cutting import with_ends
from ..fx.reader import mirror_of
from ..proof.lowering import Place, attempt
from .comparison import Comparison
from .link import Link
from .places import unproved_after_tests
from .programs import ChainRunner, Differs, Trace
from .rewrites import Fixed

_NARROW = "int8", "int16"
_FLOATS = "float16", "float32"
#: A fault is looked for in its own operator and in this many before it, which passes may fuse.
_CONTEXT = 2


@dataclass
class Lowered:
    """One delegate: its source, the TOSA graph that Arm's passes made, and the means to do so again."""

    source: Mirror
    tosa: Mirror
    #: Runs Arm's passes on a copy of a program.
    lower: Callable[[Mirror], Mirror]
    worker: Worker
    oracle: Oracle | None = None
    tables: Tables | None = None
    #: What graphlint's fixes have made of `tosa`.
    fixed: Fixed | None = None
    #: Why each of these operators is only tested. None until `tosa` has been held to the source.
    unproved: dict[Node, str] | None = None
    _results: dict[bytes, list[Array]] = field(default_factory=dict)

    def narrowed(self, mismatch: Mismatch, calls: Sequence[Call]) -> list[Link[Any]]:
        """The step to TOSA for the wrong operator and the few before it, and for the whole delegate."""

        def link(source: Mirror, given: Sequence[Call]) -> Link[Mirror]:
            def require_alike(tosa: Mirror) -> bool:
                return Lowered(source, tosa, self.lower, self.worker).require_alike(given)

            return Link("tosa", "tosa", source, require_alike, partial(self.lower, source))

        return [link(*self._around(mismatch.nodes, calls)), link(self.source, calls)]

    def require_alike(self, calls: Sequence[Call]) -> bool:
        """Whether that is proved. Raises Differs, or Declined where that cannot be decided."""
        self.unproved = None
        if any(size == -1 for node in self.tosa.user_inputs for size in node.shape or ()):
            raise Declined("a delegate has inputs of dynamic size")
        if mutated(self.source):
            raise Declined("a delegate keeps state of its own")
        try:
            for table in self.wrong_tables():
                raise Differs(str(table), table.operator, counterexample=partial(_worst_of, table))
            self.unproved = self._unproved(calls)
        except Differs as differs:
            if self.source.nested:
                raise Declined("a delegate has branches or loops of its own") from differs
            differs.mismatch = replace(differs.mismatch, graph=self.source)
            raise
        return not self.unproved

    def _unproved(self, calls: Sequence[Call]) -> dict[Node, str]:
        # Vela validates what it compiles.
        if not self.oracle:
            require_valid(self.tosa, self.worker)
        unproved, has_started, needs_no_tests = self.tosa.analysis(_first_attempt, self.source)
        if needs_no_tests:
            # Of a graph that is never defined anything could be proved. An overflow shows here too.
            for call in calls if unproved else calls[:1]:
                self.outputs(self._bound(call))
            return unproved
        tables = as_tabled(tables_for(self.source, self.tosa))
        test = Comparison(
            self.source, self.traces, is_tosa=True, tables=tables, is_last=not has_started
        )
        test.require_alike(calls)
        places = {own: Place(name, layout.arranged) for own, (name, layout) in test.places.items()}
        return unproved_after_tests(self.source, self.tosa, places) if has_started else unproved

    def proving_meanwhile(self) -> AbstractContextManager[object]:
        """A large graph's operators are proved while this process waits for Vela."""
        has_core = self.worker.jobs > 1 and is_large(self.tosa)
        # The fix for a table gives another graph to prove.
        if not has_core or (self.tables and self.tables.coarse(self.tosa)):
            return nullcontext()
        # If it raises, it does so again when the link asks.
        prove = partial(self.tosa.analysis, _first_attempt, self.source)
        return meanwhile(partial(_on_one_core, prove))

    def wrong_tables(self) -> list[CoarseTable]:
        return [own for own in self.tables.coarse(self.tosa) if own.is_wrong] if self.tables else []

    def traces(self, calls: Sequence[Call], floats: bool) -> Iterator[Trace]:
        tosa, types = self.tosa, _NARROW + _FLOATS * floats
        if len(tosa.outputs) != len(self.source.outputs):
            raise Differs(
                f"there are {len(tosa.outputs)} outputs in place of {len(self.source.outputs)}"
            )
        watched = [
            n.name for n in tosa.nodes if n.inputs and n.dtype in types and is_writable(tosa)
        ]
        for call in calls:
            values = self._run(self._bound(call), watched)
            outputs = [
                as_tensor(np.asarray(values[theirs.name]), own.origin.meta["val"])
                for (*_, own), (*_, theirs) in zip(self.source.slots, tosa.slots)
            ]
            yield Trace(outputs, values, graph=tosa)

    def outputs(self, inputs: Sequence[bytes]) -> list[Array]:
        """The graph's results for the bytes that the runtime passes."""
        if _digest(inputs) not in self._results:
            self._run(inputs, [])
        return self._results[_digest(inputs)]

    def _bound(self, call: Call) -> list[bytes]:
        """The runtime binds by position and copies bytes: shapes are never compared."""
        pairs = list(zip(self.source.user_inputs, call))
        # Some releases drop the inputs that nothing reads, and some keep them.
        if len(pairs) > len(self.tosa.user_inputs):
            pairs = [(node, value) for node, value in pairs if self.source.users(node)]
        if not all(isinstance(value, torch.Tensor) for _, value in pairs):
            raise Declined("a delegate takes something other than tensors")
        ordered = (
            value.permute(node.dim_order or tuple(range(value.dim()))) for node, value in pairs
        )
        return [
            value.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes() for value in ordered
        ]

    def as_inputs(self, inputs: Sequence[bytes]) -> list[Array]:
        tosa, given = self.tosa, []
        for node, data in zip(tosa.user_inputs, inputs):
            if len(data) != np.prod(dims(node), dtype=int) * np.dtype(_numpy_type(node)).itemsize:
                raise Differs(
                    f"the delegate takes {node.type} where the call passes {len(data)} bytes", node
                )
            given.append(np.frombuffer(data, node.dtype).reshape(dims(node)))
        if len(inputs) != len(tosa.user_inputs):
            raise Differs(
                f"the delegate takes {len(tosa.user_inputs)} inputs, and the call passes {len(inputs)}"
            )
        return given

    def _run(self, inputs: Sequence[bytes], watched: Sequence[str]) -> dict[str, Array]:
        tosa = self.tosa
        values = tensors(tosa, self.as_inputs(inputs), watched, self.worker)
        if values is None:
            raise Declined("TOSA leaves the result undefined for these inputs")
        self._results[_digest(inputs)] = [np.asarray(values[own.name]) for own in tosa.outputs]
        return values

    def _around(self, nodes: Sequence[Node], calls: Sequence[Call]) -> tuple[Mirror, list[Call]]:
        """A wrong operator and the few before it as a program, and the inputs that they got."""
        source = self.source
        last = next(
            (n for n in source.nodes if n.op == "quantize" and _follows(source, n, nodes)), None
        )
        if last is None or source.nested:
            return source, list(calls)
        inputs, depth = [], {last.name: 0}
        for node in reversed(source.nodes):
            if node.name not in depth or node.name in constants(source):
                continue
            level = depth[node.name] + (node.op == "quantize")
            if node.op == "input" or level > _CONTEXT + 1:
                inputs.append(node.name)
            else:
                depth |= {name: min(level, depth.get(name, level)) for name in node.inputs}
        runner = ChainRunner(source)
        runner.watched, seen = inputs, list[Call]()
        for call in calls:
            runner.outputs(call)
            seen.append([runner.seen[name] for name in inputs])
        return mirror_of(
            with_ends(source, [last], [source[name] for name in inputs]), "delegate", source.name
        ), seen


def _first_attempt(tosa: Mirror, source: Mirror) -> tuple[dict[Node, str], bool, bool]:
    """What is unproved, whether the proof could start, and whether it leaves nothing to test."""
    graphs = by_heads(source), by_heads(tosa)
    # Each head of the source needs TOSA's roundings of that head.
    unproved, is_whole, proof = attempt(source if graphs[1] is tosa else graphs[0], graphs[1])
    unproved = {source[whole_name(node)]: reason for node, reason in unproved.items()}
    return unproved, bool(proof), bool(proof and is_whole and not proof.may_wrap)


def _on_one_core(work: Callable[[], object]) -> None:
    # With this, torch sets up the thread first, and leaves the limit alone.
    torch.get_num_threads()
    with threadpool_limits(1, "openmp"):
        work()
    release_memory()


def _worst_of(coarse: CoarseTable) -> str | None:
    found = difference(coarse.function, as_function(array(coarse.table.args["table"])))
    if not found or not found.worst:
        return None
    operand = Operand(np.array(found.worst.place[0] + LOWEST))
    return in_words([operand], found.worst._replace(place=()))


def _follows(graph: Mirror, border: Node, nodes: Sequence[Node]) -> bool:
    while border.inputs and (border := graph.operand(border)).op != "dequantize":
        if border in nodes:
            return True
    return False


def _numpy_type(node: Node) -> str:
    if node.dtype not in NUMPY_TYPES:
        raise Declined(f"a delegate takes {node.dtype}, which cannot be compared")
    return str(node.dtype)


def _digest(inputs: Sequence[bytes]) -> bytes:
    return hashlib.sha256(b"".join(inputs)).digest()


def as_tensor(output: Array, fake: Any) -> Any:
    """A delegate's result as its caller reads it."""
    result = torch.empty_strided(tuple(fake.shape), tuple(fake.stride()), dtype=fake.dtype)
    if output.size != result.numel():
        raise Differs(
            f"the delegate gives {output.size} values where the call takes {result.numel()}"
        )
    stored = result.permute(result.dim_order())
    stored.copy_(torch.from_numpy(output.copy()).reshape(stored.shape))
    return result
