import json
from pathlib import Path

import pytest
from lowering import (
    U85,
    quantized,
    saved,
)
from programs import BASELINE_VERSION_1


def test_a_slower_model_fails_against_the_baseline(cli):
    saved(quantized(lambda m, x: x.sigmoid(), (8, 64)))
    Path("known.json").write_text(json.dumps(BASELINE_VERSION_1))
    result = cli("check", "--target", U85, "--baseline", "known.json", "--output-format", "json")
    assert [(f["rule"], f["operator"]) for f in json.loads(result.stdout)["findings"]] == [
        ("baseline-regression", "cycles")
    ]


@pytest.mark.parametrize(("rise", "fails"), [(1.01, False), (1.05, True)])
def test_the_margin(rise, fails, cli):
    options = "--target", U85, "--baseline", "known.json"
    cli(
        "check", saved(quantized(lambda m, x: x.sigmoid(), (64, 64))), *options, "--update-baseline"
    )
    known = json.loads(Path("known.json").read_text())
    known["models"]["model.pt2"]["cycles"] //= rise
    Path("known.json").write_text(json.dumps(known))
    assert cli("check", *options).exit_code == fails
