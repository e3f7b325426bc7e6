import pytest
from lowering import (
    caught,
    mended,
)
from programs import (
    run,
    stateful,
)

from graphlint.testing import assert_rule


def delay(m, x):
    y = m.b + 0
    m.b.copy_(m.a)
    m.a.copy_(x)
    return y


def delay_through_a_view(m, x):
    y = m.b + 0
    m.b.copy_(m.a[:].float())
    m.a.copy_(x)
    return y


def swap(m, x):
    old = m.a + x
    m.a[:] = m.b
    m.b.copy_(old)
    return m.a + 0


def cloned_delay(m, x):
    y = m.b + 0
    m.b.copy_(m.a.clone())
    m.a.copy_(x)
    return y


@pytest.mark.parametrize(
    ("function", "right"),
    [(delay, [0, 0, 1, 2]), (delay_through_a_view, [0, 0, 1, 2]), (swap, [0, 1, 2, 4])],
)
def test_missing_write_back(function, right):
    assert run(stateful(function)) != right
    caught("missing-write-back", lambda: run(stateful(function)))
    assert mended("missing-write-back", lambda: run(stateful(function))) == right
    assert (
        run(
            assert_rule(
                "missing-write-back", fires=stateful(function), quiet=stateful(cloned_delay)
            )
        )
        == right
    )
    functional = [stateful(f).run_decompositions() for f in (function, cloned_delay)]
    assert run(assert_rule("missing-write-back", fires=functional[0], quiet=functional[1])) == right
