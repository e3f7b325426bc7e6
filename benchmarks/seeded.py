"""Judging a run of seeds in several processes, and counting the verdicts."""

from __future__ import annotations

import argparse
import functools
import gc
import importlib
import logging
import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Outcome:
    seed: Any
    verdict: str
    detail: str = ""

    @property
    def is_ours(self) -> bool:
        return self.verdict in ("changed by a fix", "broken by a fix", "false error")


def quiet() -> None:
    torch = importlib.import_module("torch")
    gc.freeze()
    gc.set_threshold(200_000)
    # torch lists all its C++ operators anew for every decomposition: a fifth of a tiny lowering.
    utils = importlib.import_module("torch._export.utils")
    utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def main(
    judge: Callable[[int], Outcome], description: str, count: int, per_process: int = 100
) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    outcomes = []
    context = multiprocessing.get_context("spawn")
    with context.Pool(arguments.jobs, quiet, maxtasksperchild=per_process) as pool:
        for outcome in pool.imap(judge, range(arguments.first, arguments.first + arguments.count)):
            outcomes.append(outcome)
            print(outcome.seed, outcome.verdict, outcome.detail, sep="\t", flush=True)
    for verdict, total in Counter(outcome.verdict for outcome in outcomes).most_common():
        print(f"{total:6}  {verdict}")
    return any(outcome.is_ours for outcome in outcomes)
