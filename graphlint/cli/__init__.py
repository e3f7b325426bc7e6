"""The `graphlint` command."""

from __future__ import annotations

import contextlib
import errno
import gc
import io
import sys
from typing import Any

import click

from ..errors import GraphlintError, first_line
from .accuracy import accuracy
from .check import check
from .console import complain
from .diff import diff
from .estimate import estimate
from .lower import lower
from .lowering import run, verify
from .reduce import reduce
from .show import explain, inspect, rules
from .simulate import simulate
from .termination import ending_with_children


class _Commands(click.Group):
    """Exit status 2 means that graphlint could not do its job, whatever the cause."""

    def invoke(self, ctx: click.Context) -> Any:
        # Graphs are many small objects that all live on, so frequent collections only cost time.
        thresholds = gc.get_threshold()
        gc.set_threshold(200_000)
        ctx.call_on_close(lambda: gc.set_threshold(*thresholds))
        ctx.with_resource(ending_with_children())
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except GraphlintError as error:
            complain(error)
            ctx.exit(2)
        except KeyboardInterrupt:
            complain("interrupted")
            ctx.exit(130)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (OSError, MemoryError) as error:
            complain(first_line(error))
            # Python would try a full standard output once more on its way out.
            if getattr(error, "errno", None) == errno.ENOSPC:
                with contextlib.suppress(OSError):
                    sys.stdout.close()
            ctx.exit(2)
        except Exception:
            import traceback

            traceback.print_exc()
            complain("graphlint itself failed; please report the traceback above")
            ctx.exit(2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "graphlint",
    cls=_Commands,
    commands=[
        check,
        lower,
        run,
        estimate,
        simulate,
        verify,
        accuracy,
        reduce,
        inspect,
        diff,
        explain,
        rules,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="graphlint-executorch", prog_name="graphlint")
def main() -> None:
    """Verify, lint and fix PyTorch programs on their way to Arm's Ethos-U NPUs."""
