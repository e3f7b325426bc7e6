"""ExecuTorch's `to_executorch`: its memory planner, its emitter, and what is stored beside the program."""

from __future__ import annotations

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from executorch.exir import ExecutorchBackendConfig

from ..ir.choices import Choices
from . import hooks
from .arm import without_paths
from .emitted import Emitted
from .internals import tree_leaves
from .programs import delegates_in, programs_of, with_parts


def named_state_config() -> Any:
    """The configuration of `graphlint lower`."""
    # Q/DQ nodes that stay on the CPU need out variants, which this import registers.
    with contextlib.suppress(ImportError):
        import executorch.kernels.quantized  # noqa: F401
    return ExecutorchBackendConfig(emit_mutable_buffer_names=True)


def configured(config: Any, choices: Choices) -> Any:
    """The user's configuration with the planner's options. A planner remembers what it has planned."""
    config = config or ExecutorchBackendConfig()
    if choices == Choices() or not hasattr(config.memory_planning_pass, "state"):
        return config
    planner = copy.copy(config.memory_planning_pass)
    vars(planner).update(choices.planner, state=type(planner.state)())
    return replace(config, memory_planning_pass=planner)


def shares_state(config: Any) -> bool:
    return getattr(config.memory_planning_pass, "share_mutable_buffers", False)


def can_share_state(config: Any) -> bool:
    return getattr(config.memory_planning_pass, "alloc_mutable_buffers", False)


def initialized_patterns(config: Any, method: str) -> list[str]:
    """Parts of the names of the buffers that the user's `InitializedMutableBufferPass` will mark."""
    passes = config.passes.get(method, []) if isinstance(config.passes, dict) else config.passes
    keeping = (
        step for step in passes or () if type(step).__name__ == "InitializedMutableBufferPass"
    )
    return [pattern for step in keeping for pattern in step.patterns]


def applying(choices: Choices) -> contextlib.AbstractContextManager[None]:
    """For the choices that ExecuTorch has no option for."""
    needed: dict[hooks.Hooked, Any] = {}
    if choices.place_branch:
        needed[hooks.PLAN_BRANCH] = partial(_plan_branch, choices.place_branch, defaultdict(list))
    if choices.after_emitting:
        needed[hooks.EMIT] = partial(_emit, choices.after_emitting)
    return hooks.installed(needed)


def _plan_branch(
    place: Callable[[Any], Sequence[int]], planned: Mapping[int, list[Any]], original: Any,
    algorithm: Any, parent: Any, alignment: int, node: Any, *args: Any, **kwargs: Any,
) -> list[int]:  # fmt: skip
    sizes = original(algorithm, parent, alignment, node, *args, **kwargs)
    arenas = list(zip_longest(place(planned[id(parent)]), sizes, fillvalue=0))
    planned[id(parent)].append(list(sizes))
    inner = (m for m in getattr(parent, node.target).modules() if hasattr(m, "graph"))
    specs = tree_leaves([n.meta.get("spec") for module in inner for n in module.graph.nodes])
    for spec in {id(s): s for s in specs if getattr(s, "mem_offset", None) is not None}.values():
        spec.mem_offset += arenas[spec.mem_id][0]
    return [start + size for start, size in arenas]


def _emit(change: Callable[[Emitted], None], original: Any, *args: Any, **kwargs: Any) -> Any:
    change(Emitted(output := original(*args, **kwargs)))
    return output


def with_named_data(manager: Any, key: str, data: bytes) -> Any:
    store = type(manager._named_data_store)()
    store.merge_named_data_store(manager._named_data_store.get_named_data_store_output())
    store.add_named_data(key, data)
    return with_parts(manager, named_data_store=store)


def ready_to_ship(manager: Any, constant_methods: Mapping[str, Any]) -> Any:
    """A manager with these constant methods, whose delegates name no folder of this machine."""
    for module in (
        own for program in programs_of(manager).values() for own in delegates_in(program)
    ):
        module._compile_specs = without_paths(module.compile_specs)
    return with_parts(manager, config_methods=dict(constant_methods) or None)


def external_data(manager: Any) -> dict[str, int]:
    """The size of each `.ptd` that goes with a `.pte`."""
    return {name: len(data) for name, data in (manager._tensor_data or {}).items()}
