"""A product with a constant matrix would be quantized as if the matrix were an activation.

    power @ self.mel_filters

The matrix then gets one scale for all its columns, and the NPU neither compresses it nor streams it
as weights. Ethos-U55 and U65 have no unit for such a product at all, and cannot run it in int16.

Where quantization runs under graphlint, the fix makes it the linear layer that it is, with a constant
that is added next as its bias. The float model computes the same, up to the order of its sums. In your
source, that is `F.linear(x, matrix.T)`, with the transposed matrix stored.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.support import Support


@rule("constant-matmul", ("export",), events=[Event.QUANTIZING], about_floats=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if context.event is not Event.QUANTIZING or not context.ask(Support) or not context.choices:
        return
    from graphlint.forms.linears import as_linear_layers, constant_products

    for node in () if as_linear_layers in context.choices.workarounds else constant_products(graph):
        yield Fault(
            f"the constant matrix of {node.op} would be quantized like an activation", [node],
            fix="make it a linear layer",
        )  # fmt: skip
