"""Scoring two models' outputs against the labels, and by the user's own metric."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ..errors import GraphlintError, first_line
from ..findings import Score, Scores

#: Gets one call's outputs as numpy arrays, and its label.
Metric = Callable[[Sequence[Any], Any], float]


@dataclass(frozen=True)
class TestSet:
    """Calls that a lowering is judged on, maybe by their labels or by a metric. Nothing is tuned to them."""

    calls: Sequence[Sequence[Any]]
    labels: Sequence[Any] | None
    metric: Metric | None

    def scorer(self) -> Scorer | None:
        return None if self.labels is None and not self.metric else Scorer(self.labels, self.metric)


class Scorer:
    """With a metric, each call has one label of any kind. Without, each row of output 0 has a class."""

    def __init__(self, labels: Iterable[Any] | None, metric: Metric | None) -> None:
        self.labels, self.metric = None if labels is None else iter(labels), metric
        self.samples, self.calls = 0, 0
        self.changed: list[tuple[int, int, int, int | None]] = []
        self.sums = {name: np.zeros(2) for name in ("top1", "top5", "metric")}
        self._drops: list[float] = []

    def add(self, *sides: Sequence[Any]) -> None:
        self.calls += 1
        if self.metric:
            (label,) = self._next(1)
            try:
                pair = [float(self.metric(outputs, label)) for outputs in sides]
            except Exception as error:
                raise GraphlintError(
                    f"the metric fails on call {self.calls}: {first_line(error)}"
                ) from error
            if np.isnan(pair[0]):
                raise GraphlintError(f"the metric is NaN for the float model on call {self.calls}")
            self.sums["metric"] += pair
            self._drops.append(pair[0] - pair[1])
        scores = [np.asarray(outputs[0]) for outputs in sides]
        has_classes = self.labels is not None and not self.metric
        if scores[0].ndim == 0 or not (
            has_classes or (scores[0].ndim == 2 and scores[0].shape[1] > 1)
        ):
            return
        if scores[0].dtype.kind != "f" and has_classes and scores[0].dtype.itemsize > 2:
            raise GraphlintError(
                "output 0 holds indices, and top-1 needs scores; return those, or give a metric"
            )
        # Of equal scores the first wins, as with argmax.
        rows = (
            side.reshape(-1, side.squeeze().shape[-1] if side.size > 1 else 1) for side in scores
        )
        old, new = (np.argsort(-side.astype(float), 1, kind="stable") for side in rows)
        labels = self._next(len(old)) if has_classes else [None] * len(old)
        for before, after, label in zip(old, new, labels):
            if label is not None:
                if not 0 <= (label := int(label)) < len(before):
                    raise GraphlintError(f"the label {label} is none of the {len(before)} classes")
                for top in (1, 5):
                    self.sums[f"top{top}"] += [label in ranked[:top] for ranked in (before, after)]
                self._drops.append(int(before[0] == label) - int(after[0] == label))
            if before[0] != after[0]:
                self.changed.append((self.samples, int(before[0]), int(after[0]), label))
            self.samples += 1

    def _next(self, count: int) -> list[Any]:
        labels = [None] * count if self.labels is None else list(islice(self.labels, count))
        if len(labels) < count:
            raise GraphlintError(f"the labels run out at call {self.calls}")
        return labels

    def score(self) -> Score | None:
        """The one that a goal is set for."""
        scores = self.scores()
        if not (pair := scores.metric or scores.top1):
            return None
        error = float(np.std(self._drops)) / len(self._drops) ** 0.5
        return Score(pair[1], pair[0], not scores.metric, error)

    def scores(self) -> Scores:
        if self.labels is not None and (left := sum(1 for _ in self.labels)):
            raise GraphlintError(f"there are {left:,} more labels than samples")

        def mean(name: str, count: int) -> tuple[float, float] | None:
            old, new = map(float, self.sums[name] / max(count, 1))
            return (old, new) if count else None

        labelled = self.samples * (self.labels is not None and not self.metric)
        tops = mean("top1", labelled), mean("top5", labelled)
        return Scores(
            self.samples, self.changed, *tops, mean("metric", self.calls * bool(self.metric))
        )
