"""The quantized model's outputs are far from the float model's.

When quantization runs under the guard or in `graphlint lower --calibrate`, both models run on the
calibration calls, and so does the `.pte`. `graphlint accuracy` does the same from files.

| Signal-to-noise ratio | Finding |
|---|---|
| below `min-sqnr`, or with a score more than `max-drop` below the float model's | error |
| below 6 dB in a `.pte`, if no goal is set | error |
| below 12 dB | warning |
| with state: over 3 dB lower in the last hundred calls than in the first | warning |

Indices, sorted outputs and the results of comparisons are judged by the scores that they come from.
An output that joins unlike tensors is judged part by part.
The finding names the tensors and weights that cause most of the error,
measured by rounding only them.

The fix [searches for the cheapest quantization](quantizing.md) that reaches `min-sqnr` and `max-drop`. If neither
is set, it is unsafe and aims at 20 dB. If the goal is out of reach, it keeps the best result. It prints
the options that give the same model with no search.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.findings import Quality
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import (
    GOOD_SQNR,
    NOISE_SQNR,
    POOR_SQNR,
    Culprit,
    Goal,
    Requantizer,
    measured,
)
from graphlint.rules.services import ShippedQuality

_SHOWN = 4
_STRETCH, _DRIFT_DB = 100, 3.0
_UNSAFE = "lower with --unsafe-fixes, which searches for a better quantization"
_ADVICE = """try --quantize 16x8, or calibration data that is more like the real inputs
to ship it as it is, set --min-sqnr to a figure that it reaches"""


@rule(
    "accuracy-loss",
    ("export",),
    events=[Event.QUANTIZED, Event.COMPARED, Event.SHIPPED],
    yields_to=["baseline-regression"],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Goal]]:
    study, shipped = measured(graph, context), context.ask(ShippedQuality)
    quality = shipped.quality if shipped else study and study.quality
    if not quality or (shipped and shipped.is_trial):
        return
    asked, model = Goal.of(context.settings, quality), context.ask(Requantizer)
    # What an unsafe repair has left is a finding of its own, so that the repair is reported too.
    is_best_found = model.recipe.is_best_found if model else context.settings.fix
    can_fix = model is not None and not is_best_found
    is_missed = not asked.is_met_by(quality)
    # A script may only be trying a quantizer out, so noise is an error once it is to be shipped.
    is_noise = (
        asked == Goal() and quality.sqnr < NOISE_SQNR and context.event is not Event.QUANTIZED
    )
    is_error = is_missed or is_noise
    is_long = quality.stretch and quality.stretch[1] - quality.stretch[0] + 1 == _STRETCH
    first, last = quality.drift if quality.drift and is_long else (0, 0)
    is_poor = quality.sqnr < POOR_SQNR and asked.score is None
    if not is_error and not is_poor and first - last <= _DRIFT_DB:
        return
    goal = asked if is_missed else asked._replace(sqnr=max(GOOD_SQNR, round(first - _DRIFT_DB)))
    culprits = study.culprits()[:_SHOWN] if study else []
    spread = "no tensor stands out; the error is spread over many"
    notes = {"causes": "\n".join(map(_described, culprits)) or spread} if study else {}
    if is_noise:
        notes["help"] = _ADVICE if context.settings.unsafe_fixes else f"{_UNSAFE}\n{_ADVICE}"
    elif not model and not context.settings.fix:
        notes["help"] = (
            "`graphlint lower FLOAT.pt2 --calibrate DATA --fix --min-sqnr DB` searches for a better quantization"
        )
    if model and is_best_found:
        notes["not fixed"] = f"{goal} is out of reach"
    where = " in calls {} to {}".format(*quality.stretch) if quality.stretch else ""
    yield Fault(
        f"{quality.subject}{(' of the .pte' if quality.output >= 0 else ' in the .pte') * quality.shipped} has a signal-to-noise ratio of {quality}{where} against the float model"
        + (f", below the {asked.sqnr:g} dB asked for" if asked.lacks_sqnr(quality) else "")
        + _missed_score(asked, quality)
        + ", which is mostly noise" * is_noise
        + (f", from {first:.1f} dB at the start" if first - last > _DRIFT_DB else ""),
        [culprit.node for culprit in culprits],
        "error" if is_error else "warning",
        notes,
        fix=f"quantize again, in the cheapest way that reaches {goal}" if can_fix else None,
        unsafe=not is_missed,
        plan=goal,
        topic="left" if is_best_found and not is_missed else "",
        is_of_whole=True,
    )


def _missed_score(goal: Goal, quality: Quality) -> str:
    if not (score := quality.score) or not goal.lacks_score(quality):
        return ""
    own, theirs, least = map(score.shown, (score.value, score.of_float, goal.score or 0))
    return f"; {'top-1' if score.is_top1 else 'your metric'} falls from {theirs} to {own}, below the {least} asked for"


def _described(culprit: Culprit) -> str:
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
