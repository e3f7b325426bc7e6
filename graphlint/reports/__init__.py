"""Reports in every output format. Text from a model stays text in all of them."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from ..findings import Results

_MODULES = {
    "text": "text", "json": "json_report", "github": "github", "sarif": "sarif", "junit": "junit",
    "html": "html_report", "markdown": "markdown",
}  # fmt: skip
FORMATS = tuple(_MODULES)


def render(reports: Sequence[Results], output_format: str, fail_on: str = "error") -> str:
    module = importlib.import_module(f"{__name__}.{_MODULES[output_format]}")
    return str(
        module.render(reports, fail_on) if output_format == "junit" else module.render(reports)
    )
