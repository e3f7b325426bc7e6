"""Search for a form of the culprits whose command stream gives the reference model's bits."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Mirror, Node, Phase, fixer
from graphlint.search.descent import Form
from graphlint.search.equivalents import working_form
from graphlint.vela.verdict import judge

from . import (
    costly_depth_multiplier,
    costly_dilated_conv,
    costly_reduction,
    costly_strided_conv,
    costly_transposed_conv,
)


@fixer("miscompiled-delegate", phase=Phase.VALUES)
def fix(
    editor: Editor, faults: Sequence[Fault[tuple[list[Node], list[Node]]]], context: Context
) -> None:
    oracle = context.oracle
    assert oracle

    def is_right(new: Mirror, old: Mirror) -> bool:
        return judge(new, oracle, like=old).is_right

    editor.continue_from(working_form(editor.mirror, *faults[0].plan, forms(), is_right, oracle))


def forms() -> list[Form]:
    """The cost fixers' forms compute the same, whatever they cost."""

    def only_for(ops: Sequence[str], form: Form) -> Form:
        return lambda mirror, node: form(mirror, node) if node.op in ops else None

    plain = "conv2d", "depthwise_conv2d"
    kinds = (
        (costly_reduction.forms(), ("reduce_max", "reduce_min", "reduce_sum")),
        (costly_transposed_conv.forms(), ("transpose_conv2d",)),
        (costly_depth_multiplier.forms(), plain[1:]),
        (costly_dilated_conv.forms(), plain),
        (costly_strided_conv.forms(), plain),
    )
    return [only_for(ops, form) for family, ops in kinds for form in family]
