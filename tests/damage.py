"""Seeded damage to files, and what graphlint must do with the result."""

import copy
import io
import json
import random
import zipfile

from graphlint import GraphlintError, reports
from graphlint.analysis.verifier import is_sound
from graphlint.commands import inspection, tasks
from graphlint.formats import reading
from graphlint.reports.report import Report
from graphlint.settings import Settings

ODD_VALUES = (
    None,
    0,
    -1,
    1,
    7,
    2**70,
    1.5,
    "",
    "x",
    True,
    [],
    {},
    [[]],
    {"as_int": 0},
    {"as_none": True},
)


def check_or_refuse(path):
    try:
        artifact = reading.read(path)
        report = Report(path=str(path))
        tasks.examine_all(artifact.mirrors, Settings(), report)
    except GraphlintError as error:
        assert str(path) in str(error)
        return
    reports.render([report], "text"), reports.render([report], "json")
    for mirror in filter(is_sound, artifact.mirrors):
        list(inspection.as_lines(inspection.describe(mirror)))


def archived(graph_json):
    stored = io.BytesIO()
    with zipfile.ZipFile(stored, "w") as archive:
        archive.writestr("m/archive_format", "pt2")
        archive.writestr("m/models/model.json", graph_json)
    return stored.getvalue()


def in_bytes(data, seed):
    chance, data = random.Random(seed), bytearray(data)
    for _ in range(chance.choice([1, 2, 8])):
        data[chance.randrange(len(data))] = chance.choice([0, 1, 255, chance.randrange(256)])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)


def in_json(data, seed):
    chance = random.Random(seed)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return data
    places, waiting = [], [document]
    for holder in waiting:
        keys = (
            holder
            if isinstance(holder, dict)
            else range(len(holder))
            if isinstance(holder, list)
            else ()
        )
        places += [(holder, key) for key in keys]
        waiting += [holder[key] for key in keys]
    if places:
        holder, key = chance.choice(places)
        alike = [h[k] for h, k in places if k == key]
        if chance.random() < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(
                chance.choice(alike if chance.random() < 0.5 else ODD_VALUES)
            )
    return json.dumps(document).encode()
