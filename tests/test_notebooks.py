"""`nbdev_test` on every notebook. It passes silently if it finds none, so each must be seen to finish."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


SKIPPED = "^[_.]" if find_spec("triton") else "^[_.]|.*_triton"  # Triton is made only for Linux


@pytest.fixture(scope="module")
def result():
    command = [Path(sys.executable).with_name("nbdev_test"), "--n_workers", "2", "--do_print", "--timing"]
    command += ["--skip_file_re", SKIPPED]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1", "TQDM_DISABLE": "1"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_nbdev_test_succeeds(result):
    print(result.stdout.partition("Success.")[2])  # the timings, shown by pytest -s
    assert result.returncode == 0 and "Success." in result.stdout, result.stderr[-20000:]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.relative_to(ROOT / "nbs").as_posix())
def test_notebook_passed(path, result):
    if re.match(SKIPPED, path.name):
        pytest.skip("needs Triton")
    passed = f"- Completed {path}" in result.stdout and f" in {path}:" not in result.stderr
    assert passed, "test_nbdev_test_succeeds shows the error"
