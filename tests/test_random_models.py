"""A few of the seeds of `benchmarks/random_models.py` and `random_programs.py`."""

import pytest
import random_models
import random_programs


@pytest.mark.parametrize("seed", range(8, 12))
def test_no_fix_changes_a_result_or_breaks_a_lowering(seed):
    outcome = random_models.judge(seed)
    assert not outcome.is_ours, outcome


def test_no_fix_changes_what_a_program_with_state_and_views_does():
    outcomes = list(map(random_programs.judge, (*range(13), 51, 2079, 2511, 3650)))
    assert not [outcome for outcome in outcomes if outcome.is_ours]
    assert any(outcome.verdict == "fixed, same results" for outcome in outcomes)
