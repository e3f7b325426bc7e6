"""From the user's files to the bytes that `lower` writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import extra
from ..errors import GraphlintError
from ..findings import Finding
from ..formats import reading
from ..ir.mirror import Mirror, Node
from ..reports.report import Report
from ..settings import Settings
from . import methods, tasks, tosa_files
from .accuracy import calls_in, require_float
from .baseline import Baseline, covers
from .recipes import Recipe, named

if TYPE_CHECKING:
    from ..analysis.scoring import TestSet
    from .results_cache import ResultsCache

Tolerance = Callable[[Finding], bool]
#: A bundled program lies in a board's flash, so it gets only this many cases from each source.
_CASES = 4
#: Of a test set, the programs of the chain are compared on this many calls.
_COMPARED = 2


def require_whole(recipe: Recipe, settings: Settings, flags: Iterable[str] = ()) -> None:
    """Raises where one of the model's own settings, a flag or a file would go unused."""

    def spelled(name: str) -> str:
        return f"`{name}`" if recipe.config else f"--{name}"

    lead = f"{recipe.model}: " * bool(recipe.config)
    if not settings.target:
        raise GraphlintError(
            f"{lead}name the NPU or back end with {spelled('target')}, such as {'' if recipe.config else '--target '}ethos-u85-256"
        )
    own = {key for key, value in {**recipe.table, **vars(recipe)}.items() if value}
    own |= {flag.replace("_", "-") for flag in flags}
    for name in ("quantize", "tune", "int16", "keep-float", "labels", "metric"):
        if name in own and not recipe.calibrate:
            raise GraphlintError(
                f"{lead}{spelled(name)} needs inputs to calibrate on; give them with {spelled('calibrate')}"
            )
    if (recipe.labels or recipe.metric) and not recipe.inputs:
        raise GraphlintError(
            f"{lead}{spelled('labels')} and {spelled('metric')} judge the model on test data; "
            f"give it with {spelled('inputs')}"
        )


def build(
    recipe: Recipe, settings: Settings, cache: ResultsCache, progress: tasks.Progress,
    baseline: Baseline | None = None, tolerates: Tolerance | None = None,
) -> tuple[Report, bytes | None]:  # fmt: skip
    """The `.pte`, or None at an error that neither the baseline accepts nor the caller `tolerates`."""
    require_whole(recipe, settings)
    report = Report(path=str(recipe.model), build=str(recipe.output))
    accepted = baseline.accepted_errors(report, settings) if baseline else Counter()
    lower = partial(_lowered, recipe, settings, report, progress, partial(covers, accepted))
    command = "lower", recipe.files, recipe.calibrate, recipe.inputs, recipe.labels, accepted
    # A metric can read anything, so nothing shows that it is unchanged.
    program = lower() if recipe.metric else cache.result(command, recipe.reads, settings, report, lower)  # fmt: skip
    if program is None and tolerates and any(map(tolerates, report.errors)):
        report = Report(path=report.path, build=report.build)
        program = _lowered(
            recipe, settings, report, progress, lambda own: tolerates(own) or covers(accepted, own)
        )
    return report, program


def judged(
    recipe: Recipe, settings: Settings, cache: ResultsCache, progress: tasks.Progress,
    baseline: Baseline | None = None, tolerates: Tolerance | None = None,
) -> Report:  # fmt: skip
    """The report on what would ship. The fixes that it would get are `lower`'s to tell."""
    extra.require(f"{recipe.model}: building it (--no-lower skips that)", extra.ETHOS_U)
    report, _ = build(recipe, settings, cache, progress, baseline, tolerates)
    report.findings[:] = [finding for finding in report.findings if not finding.fixed]
    return report


def _lowered(
    recipe: Recipe, settings: Settings, report: Report, progress: tasks.Progress,
    tolerated: Tolerance,
) -> bytes | None:  # fmt: skip
    files, calibrate, inputs, first = recipe.files, recipe.calibrate, recipe.inputs, recipe.model
    labels, metric = recipe.labels, recipe.metric
    if not calibrate and len(files) == 1 and (artifact := reading.read(first)).kind == "tosa":
        program = tosa_files.lower(
            first, artifact.mirrors[0], settings, report, progress, tolerated
        )
        if program and settings.firmware:
            from .on_firmware import add_link

            add_link(program, None, inputs, settings, report, progress)
        return program
    for _, path in files if calibrate else ():
        require_float(path, "lower it without --calibrate")
    from .calibration_data import calibration_calls

    programs = methods.load(files, progress)
    sources = [named(path, programs) for path in calibrate]
    tests = [named(path, programs) for path in inputs]
    calls = (
        calibration_calls(sources, programs, progress, report.remarks, tests) if calibrate else None
    )
    given = [c for name, path in tests for c in calls_in([path], programs[_only(name, programs)])]
    is_judged = given and calibrate and len(programs) == 1
    test = _test_set(given, programs, labels, metric) if labels or metric or is_judged else None
    given = given[:_COMPARED] if labels or metric else given
    return tasks.lower(programs, settings, report, progress, False, tolerated, given, calls, test)


def _test_set(
    calls: Sequence[Any], programs: Mapping[str, Any], labels: Path | None, metric: str | None
) -> TestSet:
    from ..analysis.scoring import TestSet
    from ..toolchain.samples import with_constants
    from .labels import labels_in, metric_named

    program, *others = programs.values()
    if others:
        raise GraphlintError("--labels and --metric are for a model with one method")
    whole = [with_constants(call, program) for call in calls]
    return TestSet(
        whole, labels_in(labels) if labels else None, metric_named(metric) if metric else None
    )


def _only(name: str | None, programs: Mapping[str, Any]) -> str:
    if name is None and len(programs) > 1:
        raise GraphlintError(
            f"say which method the inputs are for: --inputs {next(iter(programs))}=DATA"
        )
    return name or next(iter(programs))


def with_test_cases(program: bytes, sources: Sequence[Path]) -> bytes:
    """A bundled program that expects the simulator's outputs."""
    from ..formats.bundle import Case, bundled
    from .stored_tensors import output_nodes

    def case(graph: Mirror, inputs: Sequence[Any], outputs: Sequence[Any]) -> Case:
        sides = (inputs, graph.user_inputs), (outputs, output_nodes(graph))
        return Case(graph.name, *(list(map(_as_stored, *side)) for side in sides))

    return bundled(program, [case(*own) for own in _test_cases(program, sources, _CASES)])


def as_header(program: bytes, path: Path, sources: Sequence[Path], report: Report) -> bytes:
    from .header import model_header

    try:
        tests = {graph.name: (a, b) for graph, a, b in _test_cases(program, sources, 1)}
    except GraphlintError as error:
        tests = {}
        report.remarks.append(f"{path} has no test, since the simulator fails on {error}.")
    assert report.pools
    return model_header(program, path, reading.compiled(program, None).mirrors, report.pools, tests)


def _test_cases(
    program: bytes, sources: Sequence[Path], most: int
) -> Iterator[tuple[Mirror, list[Any], list[Any]]]:
    """Inputs and outputs. A runner takes one case after loading, so with state a method has only one."""
    from .simulate import Simulator, with_constants

    simulator, graphs = Simulator(program), reading.compiled(program, None).mirrors
    for graph in (graph for graph in graphs if graph.nodes):
        pairs = (named(path, simulator._names) for path in sources)
        own = [path for name, path in pairs if name in (None, graph.name)]
        for call in islice(_calls(graph, own), 1 if simulator.has_state(graph.name) else most):
            simulator.reset()
            call = list(with_constants(simulator, graph.name, call))
            yield graph, call, simulator.run(*call, method=graph.name)


def _calls(graph: Mirror, paths: Sequence[Path]) -> Iterable[list[Any]]:
    from .samples import Samples, seeded_calls

    if paths:
        return Samples.for_method(paths, graph.user_inputs).as_compiled()
    return seeded_calls([node for node in graph.user_inputs if node.shape is not None], _CASES)


def _as_stored(value: Any, node: Node) -> Any:
    """The runner compares dim orders too, and then the bytes as they lie."""
    from ..formats.bundle import Ordered

    if node.shape is None:
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, int | float):
            raise GraphlintError(
                f"a .bpte's test cases cannot hold the argument {number!r}; "
                "export the model without it, or write a .pte"
            )
        return number
    return Ordered(value, node.dim_order or tuple(range(value.ndim)))
