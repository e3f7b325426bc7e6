"""Judging a run of seeds in several processes, and counting the verdicts."""

from __future__ import annotations

import argparse
import gc
import logging
import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

_OUR_FAULTS = (
    "changed by a fix",
    "broken by a fix",
    "false error",
    "wrong, and called right",
    "escaped",
)


@dataclass
class Outcome:
    seed: Any
    verdict: str
    detail: str = ""

    @property
    def is_ours(self) -> bool:
        return self.verdict in _OUR_FAULTS


def quiet() -> None:
    import torch

    torch.set_num_threads(1)
    gc.freeze()
    gc.set_threshold(200_000)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def main(
    judge: Callable[..., Outcome],
    description: str,
    count: int,
    per_process: int = 100,
    **options: Any,
) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    for name, default in options.items():
        parser.add_argument(f"--{name}", default=default)
    arguments = parser.parse_args()
    judge = partial(judge, **{name: getattr(arguments, name) for name in options})
    outcomes = []
    context = multiprocessing.get_context("spawn")
    with context.Pool(arguments.jobs, quiet, maxtasksperchild=per_process) as pool:
        for outcome in pool.imap(judge, range(arguments.first, arguments.first + arguments.count)):
            outcomes.append(outcome)
            print(outcome.seed, outcome.verdict, outcome.detail, sep="\t", flush=True)
    for verdict, total in Counter(outcome.verdict for outcome in outcomes).most_common():
        print(f"{total:6}  {verdict}")
    return any(outcome.is_ours for outcome in outcomes)
