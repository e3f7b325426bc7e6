"""Round a ReLU's result on a grid whose lowest value is zero, and then on its old one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphlint.ir.grid import Grid
from graphlint.ir.mirror import Ref
from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rewrite import build


@fixer("lost-activation")
def fix(editor: Editor, faults: Sequence[Fault[Grid]], context: Context) -> None:
    for fault in faults:
        activation, layer = fault.nodes
        # The old grid enforces a ReLU6's upper bound. On the new one, it would not fuse with the layer.
        editor.update(
            activation, op="relu", target="aten.relu.default", args={"self": Ref(layer.name)},
            origin=None, marks=replace(activation.marks, like=activation.origin, writes=0),
        )  # fmt: skip
        from_zero = replace(fault.plan, zero_point=fault.plan.lowest)
        build.round_for_readers(editor, activation, from_zero)
