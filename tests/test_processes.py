"""Commands that run side by side, are ended, or find their tools changed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lowering import export, saved

from graphlint.commands import results_cache
from graphlint.commands.baseline import Baseline
from graphlint.settings import Settings
from graphlint.vela import cache


@pytest.mark.parametrize("exists", [False, True])
def test_two_updates_of_a_baseline_keep_both(cli, exists):
    import graphlint

    for name in "abc":
        saved(export(lambda m, x: x.T.T.sin(), (2, 3)), f"{name}.pt2")
    if exists:
        cli("check", "c.pt2", "--baseline", "b.json", "--update-baseline")
    first = Baseline(Path("b.json"), may_be_missing=True)
    first.update(graphlint.check("a.pt2"), Settings())
    cli("check", "b.pt2", "--baseline", "b.json", "--update-baseline")
    first.save()
    assert len(json.loads(Path("b.json").read_text())["models"]) == 2 + exists


def descendants(pid):
    lists = (path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [n for children in lists for child in children for n in (child, *descendants(child))]


def is_running(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.skipif(
    not Path("/proc/thread-self/children").exists(), reason="it needs Linux's /proc"
)
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(tmp_path, how):
    files = [saved(export(lambda m, x: x.sin(), (2,)), tmp_path / f"{n}.pt2") for n in "ab"]
    words = "-m graphlint check --jobs 2 --target portable".split()  # noqa: SIM905
    with subprocess.Popen([sys.executable, *words, *files], stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        children = descendants(process.pid)
        process.send_signal(how)
        for _ in range(600):
            time.sleep(0.1 * any(map(is_running, children)))
        assert len(children) >= 2 and not any(map(is_running, children))


@pytest.mark.parametrize("mode", [0o755, 0o777])
def test_the_cache_is_private(mode):
    cache.folder().mkdir(parents=True)
    cache.folder().chmod(mode)
    cache.PriceCache().verdict([b"subject"], lambda: 1)
    assert not any(
        path.stat().st_mode & 0o077 for path in (cache.folder(), *cache.folder().iterdir())
    )


@pytest.mark.parametrize("package, file", [("ethosu", "regor.so"), ("torch", "nn/functional.py")])
def test_tools_that_are_edited_in_place_are_other_tools(package, file, tmp_path, monkeypatch):
    """The edit is to a further folder of the package, since other tests are using the real one."""
    (path := tmp_path / package / file).parent.mkdir(parents=True)
    module = __import__(package)
    monkeypatch.setattr(module.__spec__, "submodule_search_locations", [str(tmp_path / package)])
    keys = set()
    for text in ("one", "three"):
        path.write_text(text)
        os.utime(path, (1, 1))
        cache._judges.cache_clear()
        entry = cache.PriceCache().entry(results_cache._toolchain(), [], False)
        keys.add(entry.name)
    cache._judges.cache_clear()
    assert len(keys) == 2
