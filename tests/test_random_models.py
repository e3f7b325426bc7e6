"""A few of the models of `benchmarks/random_models.py`."""

import pytest
import random_models


@pytest.mark.parametrize("seed", range(8, 14))
def test_no_fix_changes_a_result_or_breaks_a_lowering(seed):
    outcome = random_models.judge(seed)
    assert not outcome.is_ours, outcome
