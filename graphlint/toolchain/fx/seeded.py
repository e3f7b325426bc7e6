"""Inputs for an fx graph: the saved example, and seeded ones of any size that it takes."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...analysis.quantization import output_grid
from ...compat.internals import tree_leaves
from ...ir.call import Call
from ...ir.mirror import Mirror, Node
from ...ir.operators import DATA_MOVEMENT
from ...ir.sizes import static

#: Beyond this, a float is a mask and no signal.
MASK = 1e30
SAMPLE_KINDS = ("normal", "distinct", "large")
#: How far beyond its example a size is tried, where its range goes further.
_FAR = 61


def saved_inputs(mirror: Mirror) -> dict[str, Any] | None:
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
) -> dict[str, Any]:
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


def drawn(
    mirror: Mirror, known: Sequence[Call], seed: int, sizes: Mapping[Any, int] | None = None
) -> Call:
    """A seeded call, in the range of the first known one."""
    call = list(seeded_inputs(mirror, "normal", seed, sizes).values())
    if known:
        call = [_like(real, other, seed, bool(sizes)) for real, other in zip(known[0], call)]
    random = torch.Generator().manual_seed(seed)
    return [
        torch.randint(rows, value.shape, generator=random, dtype=value.dtype)
        if (rows := _rows_looked_up(mirror, node)) and isinstance(value, torch.Tensor)
        else value
        for node, value in zip(mirror.user_inputs, call)
    ]


def _rows_looked_up(graph: Mirror, node: Node) -> int | None:
    """For token ids, which only embeddings read: how many there are."""
    rows: list[int | None] = []
    for user in graph.users(node) if node.dtype in ("int32", "int64") else ():
        if user.op in (*DATA_MOVEMENT, "_to_copy", "to", "_to_dim_order_copy"):
            rows.append(_rows_looked_up(graph, user))
        elif user.op == "embedding" and (table := static(graph.operand(user).shape)):
            rows.append(table[0])
        elif "assert" not in user.op and user.op != "sym_size":
            rows.append(None)
    return None if None in rows else min(filter(None, rows), default=None)


def _like(real: Any, seeded: Any, seed: int, is_resized: bool) -> Any:
    """Seeded values in the range of real ones, outside which a model need not work."""
    if not isinstance(real, torch.Tensor) or not real.numel():
        return seeded if is_resized else real
    if is_resized and seeded.shape != real.shape:
        real = torch.empty_like(seeded).copy_(
            real.flatten()[torch.arange(seeded.numel()) % real.numel()].reshape(seeded.shape)
        )
    if real.dtype in (torch.int8, torch.int16):
        return seeded if seeded.shape == real.shape else real
    if not real.is_floating_point() or not (real.abs() < MASK).all():
        return real
    low, high = real.min(), real.max()
    if low == high:
        return seeded if seeded.shape == real.shape else real
    noise = torch.randn(real.shape, generator=torch.Generator().manual_seed(seed))
    return torch.empty_like(real).copy_((noise * real.std() + real.mean()).clamp(low, high))


def variations(graph: Mirror, known: list[Call], first: Call) -> Iterator[Call]:
    """The user's other calls, and then the first one changed in all inputs, and in each alone."""
    yield from known
    for change in (
        torch.neg, torch.abs, lambda x: -x.abs(), torch.zeros_like, torch.ones_like,
        *(lambda x, by=by: x.abs() * by + by for by in (1, -1, 16, -16, 1000, -1000)),
    ):  # fmt: skip
        changed = [_changed(value, change) for value in first]
        yield changed
        yield from ([*first[:at], changed[at], *first[at + 1 :]] for at in range(len(first)))
    yield from (drawn(graph, known, seed) for seed in range(100, 116))


def _changed(value: Any, change: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return ~value if value.dtype == torch.bool else change(value).to(value.dtype)


def random_like(tensor: torch.Tensor, name: str) -> tuple[torch.Tensor, str]:
    """A stand-in that tells nothing of the tensor but its type, and the code that makes it."""
    seed, shape, dtype = zlib.crc32(name.encode()) % 1000, tuple(tensor.shape), tensor.dtype
    random = torch.Generator().manual_seed(seed)
    if tensor.is_floating_point():
        # Scales and variances have to stay positive, and of a size that the other scales fit.
        size = float(f"{tensor.nan_to_num(0, 0, 0).abs().mean():.1g}") or 1.0
        offset = 0.5 if bool((tensor > 0).all()) else -0.5
        made = ((torch.rand(shape, generator=random) + offset) * size).to(dtype)
        return (
            made,
            f"((torch.rand({shape}, generator=seed({seed})) + {offset}) * {size}).to({dtype})",
        )
    # Wider integers are zero points, biases and indices, for which zero is always valid.
    low, high = {torch.int8: (-127, 128), torch.uint8: (0, 256), torch.bool: (0, 2)}.get(
        dtype, (0, 1)
    )
    made = torch.randint(low, high, shape, generator=random).to(dtype)
    return made, f"torch.randint({low}, {high}, {shape}, generator=seed({seed})).to({dtype})"
