"""Equal fingerprints mean equal values on every input. Here the inputs are few enough to try them all."""

import itertools
import random

import numpy as np
import pytest
import sympy

from graphlint.errors import Declined
from graphlint.integers import blocks, field, maxima, pairings, parts
from graphlint.integers.field import Field, is_prime
from graphlint.integers.fingerprints import Algebra, fields
from graphlint.integers.images import largest
from graphlint.integers.primitives import convolved, gathered, looked_up, matmul, scattered, wrapped
from graphlint.integers.rules import RULES
from graphlint.integers.scaling import scaled, shifted_right
from graphlint.ir.scale import Scale

WIDTH = 48
EVERY_INPUT = np.array(list(itertools.product(range(-4, 4), repeat=3)))
ROUNDINGS = "natural", "floor", "to_zero", "symmetric", "double", "double_up"


def step(chance):
    """A function of two tensors whose last axis has `WIDTH` expressions. Small constants make many alike."""
    numbers = np.random.default_rng(chance.getrandbits(32))
    few, sparse = numbers.integers(-2, 3, WIDTH), numbers.random((WIDTH, WIDTH)) < 1.5 / WIDTH
    weights, picks = (
        sparse * numbers.integers(-2, 3, sparse.shape),
        numbers.integers(0, WIDTH, (WIDTH, 3)),
    )
    shift, (low, high) = (
        chance.choice([1, 2, 3, 33]),
        sorted(chance.choices([-(2**20), -3, -1, 0, 2, 2**20], k=2)),
    )
    multiplier = numbers.integers(0, 4, chance.choice([(), WIDTH])) << max(shift - 3, 0)
    scale = Scale(multiplier + chance.choice([0, 0, 1]), shift, chance.choice(ROUNDINGS))
    entries, dtype = numbers.integers(-2, 3, 8).tobytes(), chance.choice(["i1", "u1", "i2", "i4"])

    def rows(x):
        return x[:, picks[:4].ravel()].reshape((len(x), 4, 3))

    def again(x):
        return np.tile(x.reshape((len(x), -1)), (1, WIDTH))[:, :WIDTH]

    return chance.choice([
        lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a + few, lambda a, b: a * few,
        lambda a, b: scaled(a, scale), lambda a, b: scaled(a + b, scale), lambda a, b: np.clip(a, low, high),
        np.maximum, np.minimum, lambda a, b: np.maximum(a, few), lambda a, b: np.max(a[:, picks], -1),
        lambda a, b: np.max(np.stack([a, b + 1, a], 1), 1), lambda a, b: np.argmax(a[:, picks], -1),
        lambda a, b: again(largest(a.reshape((len(a), 6, 8, 1)), kernel=(4, 2 + shift % 2), stride=(1, 2))),
        lambda a, b: abs(a), lambda a, b: a & b, lambda a, b: a ^ ~b, lambda a, b: (a >= b) * -1,
        lambda a, b: (a == b) * 1, lambda a, b: np.where(a < 0, b, a), lambda a, b: wrapped(a * 40, dtype=dtype),
        lambda a, b: looked_up(np.clip(a, 0, 7), entries=entries, dtype="<i8"),
        lambda a, b: convolved(a[:, None], weights[:, None, None])[:, 0],
        lambda a, b: again(matmul(rows(a), rows(b).transpose((0, 2, 1)))),
        lambda a, b: shifted_right(a, np.clip(b, 0, 2), rounding=scale.rounding), lambda a, b: a << np.clip(b, 0, 2),
        lambda a, b: again(gathered(wrapped(rows(a), dtype=dtype), np.clip(b[:, :4], 0, 3), dtype=dtype)),
        lambda a, b: again(scattered(
            wrapped(rows(a), dtype=dtype), np.clip(b[:, :1], 0, 3), wrapped(rows(b)[:, :1], dtype=dtype), dtype=dtype
        )),
    ])  # fmt: skip


@pytest.mark.parametrize(("fuses", "is_frugal"), [(False, False), (True, False), (False, True)])
def test_generated_expressions(fuses, is_frugal, monkeypatch):
    monkeypatch.setattr(maxima, "_FEW_KEPT", 150)
    alike = 0
    for seed in range(150):
        chance, algebra = random.Random(seed), Algebra(RULES, fuses, is_frugal)
        inputs = algebra.unknown((1, 3), -4, 3), EVERY_INPUT
        pools = [np.concatenate([x, np.broadcast_to([0, 1], (len(x), 2))], 1) for x in inputs]
        for _ in range(12):
            function, sides = (
                step(chance),
                [chance.choices(range(pools[1].shape[1]), k=WIDTH) for _ in "ab"],
            )
            try:
                new = [function(*(pool[:, side] for side in sides)) for pool in pools]
            except Declined:
                continue
            if max(map(abs, algebra.bounds(new[0])[:2])) < 2**24:
                pools = [np.concatenate(both, 1) for both in zip(pools, new)]
        symbolic, values = pools
        first = {}
        for at, residue in enumerate(algebra.residues(symbolic)[0]):
            assert np.array_equal(values[:, first.setdefault(residue, at)], values[:, at]), (
                seed,
                at,
            )
            low, high, zeros = algebra.bounds(symbolic[:, at : at + 1])
            assert low <= values[:, at].min() <= values[:, at].max() <= high, (seed, at)
            assert not (values[:, at] & (1 << zeros) - 1).any(), (seed, at)
        alike += values.shape[1] - len(first)
    assert alike > 10_000


@pytest.mark.parametrize("fuses", [False, True])
def test_an_offset_before_a_function_is_not_taken_for_one_after_it(fuses):
    for seed in range(300):
        function, algebra, results = step(random.Random(seed)), Algebra(RULES, fuses), []
        for x in (algebra.unknown((1, 3), -4, 3), EVERY_INPUT):
            a, b = np.tile(x, (1, WIDTH // 3)), np.tile(x[:, ::-1], (1, WIDTH // 3))
            made = [wrapped(function(a * b + a + by, b), dtype="i4") for by in (0, 1)]
            moved = made[0], made[1] - 1, made[1] - 40
            results.append(
                np.concatenate([np.clip(y, low, low + 1) for y in moved for low in (0, 40)], 1)
            )
        first = {}
        for residue, values in zip(algebra.residues(results[0])[0], results[1].T):
            assert np.array_equal(first.setdefault(residue, values), values), seed


def same(algebra, a, b):
    return np.array_equal(algebra.residues(a), algebra.residues(b))


def test_what_is_spelled_in_two_ways_has_one_fingerprint():
    algebra = Algebra(RULES, False)
    x, y, z = (algebra.unknown((5,), -128, 127) for _ in range(3))
    assert same(
        algebra, np.maximum(np.maximum(x, y), np.maximum(y, z)), np.max(np.stack([z, y, x]), 0)
    )
    assert same(algebra, np.maximum(x - 3, y - 3) + 3, np.maximum(y, x))
    assert same(algebra, np.clip(np.clip(x * y, -128, 127), 0, 500), np.clip(x * y, 0, 127))
    assert same(algebra, scaled(x * y * 5, Scale(1, 7)), scaled(x * y, Scale(5 << 20, 27)))
    assert same(algebra, scaled((x * y) << 30, Scale(1, 11)), y * x * 2**19)
    assert same(algebra, scaled(x + y, Scale(2**30 + 1, 31)), scaled(x + y, Scale(2**31 + 1, 32)))
    assert not same(algebra, scaled(x + y, Scale(2**30 + 1, 31)), scaled(x + y, Scale(2**30, 31)))


def test_two_roundings_count_as_one_only_if_no_value_tells_them_apart():
    alike = 0
    for seed in range(300):
        chance, algebra = random.Random(seed), Algebra(RULES, False)
        low, high = -chance.randrange(2**18), chance.randrange(2**17, 2**18)
        multiplier, shift = chance.randrange(2**30, 2**31), chance.randint(29, 48)
        scales = [
            Scale(multiplier + by, shift, chance.choice(ROUNDINGS[::4]))
            for by in (0, chance.choice([1, 10, 1000]))
        ]
        x, every = algebra.unknown((1,), low, high), np.arange(low, high + 1)
        is_alike = np.array_equal(*(scaled(every, scale) for scale in scales))
        is_same = same(algebra, *(scaled(x, scale) for scale in scales))
        assert is_same == is_alike or (is_alike and shift < 34), seed
        alike += is_same
    assert 50 < alike < 250


@pytest.mark.parametrize("dropped", [0, 3])
def test_a_layer_has_the_same_fingerprints_a_few_channels_at_a_time(dropped):
    algebra = Algebra(RULES, False)
    x, multipliers = (
        algebra.unknown((32,), -(2**17), 2**17),
        1_500_000_008 + 999_984 * np.arange(32),
    )
    scaled(x, Scale(int(multipliers[0]) + 1, 42))
    whole, algebra.is_first = scaled(x, Scale(multipliers, 42)), False
    assert same(algebra, scaled(x[:8], Scale(multipliers[:8] >> dropped, 42 - dropped)), whole[:8])


@pytest.mark.parametrize("pick", [np.maximum, np.minimum])
def test_an_extreme_is_the_same_in_any_groups_and_no_other_is(pick):
    """A class token is a constant among the scores of a softmax."""
    for seed in range(200):
        chance, algebra, results = random.Random(seed), Algebra(RULES, False), []
        members = chance.choices(range(5), k=6)
        groupings = [chance.sample(members, 6) for _ in range(3)] + [members[1:], members[2:]]
        constants, joins = chance.choices(range(-4, 3), k=2), chance.getstate()
        for x in (algebra.unknown((1, 3), -4, 3), EVERY_INPUT):
            chance.setstate(joins)
            operands = [
                x[:, :1],
                x[:, 1:2],
                x[:, 2:],
                *(np.full((len(x), 1), c) for c in constants),
            ]
            results.append([])
            for left in ([operands[at] for at in order] for order in groupings):
                while len(left) > 1:
                    by = chance.randint(-1, 1)
                    joined = pick(left.pop() + by, left.pop() + by) - by
                    left.insert(chance.randint(0, len(left)), joined)
                results[-1] += left
        symbolic, values = results
        for at, other in enumerate(symbolic):
            is_alike = np.array_equal(values[0], values[at])
            assert same(algebra, symbolic[0], other) == is_alike, seed


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_an_element_comes_back_from_its_bytes(bits):
    algebra = Algebra(RULES, False)
    x = algebra.unknown((5,), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    pieces = [wrapped(parts.part(algebra, x, at, 1), dtype="i1") for at in range(4)]
    whole = parts.from_bytes(algebra, pieces, "i4")
    assert all(map(np.array_equal, fields(whole), fields(x)))
    assert not same(
        algebra, parts.from_bytes(algebra, [pieces[1], pieces[0], *pieces[2:]], "i4"), x
    )


def halved(x, between=lambda x: x):
    while (width := x.shape[-1]) > 1:
        half = -(-width // 2)
        x = between(np.maximum(x[:, :half], x[:, width - half :]))
    return x[:, 0]


@pytest.mark.parametrize("width", [2, 7, 16, 47])
@pytest.mark.parametrize("before", [lambda x: x, lambda x: x * 2, lambda x: -x, abs])
def test_a_row_that_is_halved_has_the_fingerprint_of_its_maximum(width, before):
    algebra = Algebra(RULES, True, is_frugal=True)
    x = before(algebra.unknown((3, width + 1), -8, 7))
    row, other = x[:, :width], np.concatenate([x[:, : width - 1], x[:, width:]], 1)
    for after in (
        lambda x: x,
        lambda x: scaled(x * 2**20 - row[:, 0], Scale(3, 21)),
        lambda x: x * x,
    ):
        wanted = after(np.max(row, -1))
        assert same(algebra, after(halved(row)), wanted)
        assert same(algebra, after(halved(row - 3, lambda x: x + 5 - 5) + 3), wanted)
        assert not same(algebra, after(halved(other)), wanted)
    assert not same(algebra, halved(row, lambda x: np.clip(x, -99, 3)), np.max(row, -1))


def test_a_maximum_whose_members_are_forgotten_has_no_fingerprint(monkeypatch):
    monkeypatch.setattr(pairings, "_KEPT", 4)
    algebra = Algebra(RULES, True, is_frugal=True)
    with pytest.raises(Declined):
        algebra.residues(halved(algebra.unknown((3, 16), -8, 7)))


@pytest.mark.parametrize(
    "shapes",
    [((2, 3, 9, 5), (5, 4)), ((7, 5), (2, 1, 5, 30)), ((5,), (3, 5, 2)), ((3, 40, 2), (3, 2, 40))],
)
def test_a_field_computes_alike_in_blocks(shapes, monkeypatch):
    monkeypatch.setattr(blocks.blocks, "__defaults__", (6,))
    monkeypatch.setattr(field, "_PRODUCTS", 20)
    own = Field()
    a, b = map(own.drawn, shapes)
    assert (own.matmul(a, b) == a.astype(object) @ b.astype(object) % own.prime).all()
    row, exact = own.drawn(a.shape[-1:]), a.astype(object)
    assert (own.times(a, row, -a) == (exact * row - exact) % own.prime).all()
    assert (own.hashed(5, a, row).flat[-1:] == own.hashed(5, a.flat[-1], row[-1])).all()


def test_each_field_is_drawn_anew_and_computes_as_python_does():
    field, other = Field(), Field()
    assert field.prime != other.prime and field.name("x") != other.name("x")
    assert sympy.isprime(field.prime) and field.prime.bit_length() == 50
    # The first fools the witnesses up to 17.
    odd = [341_550_071_728_321, *range(2**49 + 1, 2**49 + 2000, 2)]
    assert list(map(is_prime, odd)) == list(map(sympy.isprime, odd))
    a, b = field.drawn((40, 3000)), field.drawn((3000, 40))
    a[0], b[:, 0] = field.prime - 1, field.prime - 1
    assert (field.times(a, b.T) == a.astype(object) * b.T.astype(object) % field.prime).all()
    assert (
        field.matmul(a[:3], b[:, :3])
        == a[:3].astype(object) @ b[:, :3].astype(object) % field.prime
    ).all()
