"""`torch.stft` gives complex numbers, which no quantizer takes and no NPU computes.

    torch.stft(sound, 512, 160, window=self.window, return_complex=True).abs() ** 2

Where quantization runs under graphlint, the fix cuts the signal into frames, and takes the real and
the imaginary part with a linear layer each. That needs a fixed window, and a result that is only moved
before `abs`, `real`, `imag` or `view_as_real`. The float model computes the same, up to the order of
its sums. The two matrices take the frame's length squared in bytes of flash.

To keep the transform on the CPU, name its module with `--keep-float`.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.support import Support


@rule("complex-spectrum", ("export",), events=[Event.QUANTIZING], about_floats=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if context.event is not Event.QUANTIZING or not context.ask(Support) or not context.choices:
        return
    from graphlint.forms.spectra import as_real_layers, spectra

    for node in () if as_real_layers in context.choices.workarounds else spectra(graph):
        yield Fault(
            "stft gives complex numbers, which cannot be quantized", [node],
            fix="take frames, and a linear layer for each of the two parts",
        )  # fmt: skip
