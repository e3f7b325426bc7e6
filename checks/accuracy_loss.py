"""The quantized model's outputs are far from the float model's.

When quantization runs under the guard or in `graphlint lower --calibrate`, both models run on the
first calibration calls, and `graphlint accuracy` does the same from files. It is a warning below
12 dB of signal to noise, and an error below `min-sqnr` where that is set. The finding names the
tensors and weights that cause most of the error, measured by rounding only them.

With `min-sqnr` and `--fix`, or with unsafe fixes and a goal of 20 dB, the fix quantizes again: with
ranges that clip nothing if those measure better, and with int16 for as few tensors as reach the
goal. It prints the quantizer settings that do the same.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import GOOD_SQNR, POOR_SQNR, Culprit, Requantizer, measured

_SHOWN = 4


@rule("accuracy-loss", ("export",), events=[Event.QUANTIZED, Event.COMPARED])
def check(graph: Mirror, context: Context) -> Iterator[Fault[float]]:
    study = measured(graph, context)
    least = context.settings.min_sqnr
    if not study or not study.quality or study.quality.sqnr >= max(least or 0, POOR_SQNR):
        return
    is_error = least is not None and study.quality.sqnr < least
    culprits, goal = study.culprits()[:_SHOWN], least if least and is_error else GOOD_SQNR
    notes = {
        "causes": "\n".join(map(_told, culprits))
        or "no tensor stands out; the error is spread over many"
    }
    if not context.ask(Requantizer):
        notes["help"] = (
            "`graphlint lower FLOAT.pt2 --calibrate DATA --fix --min-sqnr DB` gives these tensors int16"
        )
    yield Fault(
        f"output {study.quality.output} is at {study.quality} against the float model"
        + (f", below the {least:g} dB asked for" if is_error else ""),
        [culprit.node for culprit in culprits],
        "error" if is_error else "warning",
        notes,
        fix=f"quantize again to reach {goal:g} dB, with int16 for the fewest tensors"
        if context.ask(Requantizer)
        else None,
        unsafe=not is_error,
        plan=goal,
    )


def _told(culprit: Culprit) -> str:
    node, source = culprit.node, culprit.node.source
    what = f"the weights of {node.op}" if culprit.is_weight else f"the result of {node.op}"
    what = f"input {node.name}" if node.op == "input" else what
    file = source.file.replace("\\", "/").rpartition("/")[2] if source and source.file else ""
    place = (
        " ".join(filter(None, (source.module, file and f"({file}:{source.line})")))
        if source
        else ""
    )
    return f"{culprit.share:.0%} from {what}{f' in {place}' if place else ''}: {culprit.cause}"
