"""Which array of a file is which input or output of a model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ..errors import GraphlintError
from ..formats.arrays import Stored

_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
#: What numpy and torch call an array that was saved with no name.
_UNNAMED = re.compile(r"(arr)?[\d_]*")


def is_label(key: str) -> bool:
    """Whether a data set would keep its labels under this name, as in `y` or `test_labels`."""
    return not _LABEL_WORDS.isdisjoint(_words(key))


def is_named(key: str) -> bool:
    return not _UNNAMED.fullmatch(key)


def by_name(stored: Mapping[str, Stored], names: Sequence[str]) -> list[str] | None:
    """A key for each name, or several such calls in a row. None unless every name is found."""
    for matches in (_is_same, *[_is_same_leaf] * (len(names) > 1), _is_one_call_of):
        found = [[key for key in stored if matches(_words(key), _words(name))] for name in names]
        keys = [key for call in zip(*found) for key in call]
        is_one_each = set(map(len, found)) == {1} or matches is _is_one_call_of
        if keys and is_one_each and len(set(keys)) == len(keys) == sum(map(len, found)):
            return keys
    return None


def by_position(stored: Mapping[str, Stored], names: Sequence[str], are_outputs: bool) -> list[str]:
    """The keys in the file's order. A data set's labels are no inputs, and its inputs no outputs."""
    own = [_words(name) for name in names]
    keys = [key for key in stored if is_label(key) == are_outputs or _words(key) in own]
    keys = keys if keys and len(keys) >= len(names) else list(stored)
    for at, key in enumerate(keys if len(keys) >= len(names) else ()):
        places = [n for n, name in enumerate(own) if _is_same_leaf(_words(key), name)]
        if is_named(key) and places and at % len(names) not in places:
            raise GraphlintError(
                f"its arrays are named {', '.join(keys[:8])}, and the model's {', '.join(names)}"
            )
    return keys


def _words(name: str) -> list[str]:
    """torch.export writes a name in lower case, and TFLite puts `:0` after it."""
    return re.findall(r"[^\W_]+", re.sub(r":\d+$", "", name.lower()))


def _is_same(key: list[str], name: list[str]) -> bool:
    return key == name


def _is_same_leaf(key: list[str], name: list[str]) -> bool:
    """`batch["gyro"]` is the input `batch_gyro`, and either side may leave out the dictionary's name."""
    count = min(len(key), len(name))
    return key[-count:] == name[-count:] and not all(map(str.isdigit, key[-count:]))


def _is_one_call_of(key: list[str], name: list[str]) -> bool:
    """As in a list of dictionaries, or a dictionary of lists."""
    return any(
        len(key) > 1 and number.isdigit() and _is_same_leaf(rest, name)
        for number, rest in zip(key[:1] + key[-1:], (key[1:], key[:-1]))
    )
