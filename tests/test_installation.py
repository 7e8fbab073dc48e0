"""numba's disk cache in a read-only installation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skitr

PROGRAM = """
import numpy as np
from skitr.rules.decision_list import sweeps

print(sweeps.find_first_match(np.array([[True, False], [True, True]])).tolist())
print(len(sweeps.find_first_match.stats.cache_hits), sweeps.__file__)
"""


@pytest.fixture
def site_directory(tmp_path):
    """A copy of the package in which each __pycache__ is a file, so is unwritable."""
    package = tmp_path / "site" / "skitr"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(skitr.__file__).parent, package, ignore=ignored)
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    return package.parent


def count_cache_hits(site_directory, home_directory):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {
        "HOME": str(home_directory),
        "XDG_CACHE_HOME": str(home_directory / ".cache"),
    }
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], cwd=site_directory, env=environment, text=True
    )
    result, details = output.splitlines()
    n_hits, path = details.split(maxsplit=1)
    assert result == "[0, 1]"
    assert Path(path).is_relative_to(site_directory)
    return int(n_hits)


def test_jit_compile_caches_in_writable_home_directory(site_directory, tmp_path):
    assert [count_cache_hits(site_directory, tmp_path / "home") for _ in range(2)] == [
        0,
        1,
    ]


def test_jit_compile_runs_without_writable_cache_directory(site_directory, tmp_path):
    (tmp_path / "home").touch()
    assert count_cache_hits(site_directory, tmp_path / "home") == 0


def test_jit_compile_recompiles_after_a_called_module_changes(site_directory, tmp_path):
    package, header = (
        site_directory / "skitr",
        "from skitr.utils.jit import jit_compile",
    )
    caller = "from skitr import callee\n@jit_compile\ndef call(): return callee.get()"
    (package / "caller.py").write_text(f"{header}\n{caller}\n")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", "from skitr.caller import call; print(call())"]
    for expected in (1, 2):
        callee = f"@jit_compile\ndef get(): return {expected}"
        (package / "callee.py").write_text(f"{header}\n{callee}\n")
        output = subprocess.check_output(command, cwd=site_directory, env=environment)
        assert int(output) == expected
