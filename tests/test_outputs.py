"""The outputs that are stored in the notebooks."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest

from usae.studies.verdicts import stored_verdicts

ROOT = Path(__file__).resolve().parent.parent
rerun = SimpleNamespace(**runpy.run_path(ROOT / "tools" / "rerun.py"))


@pytest.fixture(scope="module")
def notebooks():
    return {path.relative_to(ROOT).as_posix(): nbformat.read(path, 4) for path in rerun.notebooks(ROOT / "nbs")}


def test_no_output_is_older_than_its_code(notebooks):
    stale = {name for name, notebook in notebooks.items() if not rerun.is_current(notebook)}
    assert len(notebooks) > 100 and not stale, f"Run: python tools/rerun.py {' '.join(stale)}"


def test_no_output_shows_a_library_s_warning_with_its_path(notebooks):
    outputs = {name: [cell.get("outputs") for cell in each.cells] for name, each in notebooks.items()}
    assert not [name for name, each in outputs.items() if "site-packages" in str(each)]


def test_a_change_of_code_is_noticed_and_one_of_prose_is_not():
    notebook = nbformat.read(ROOT / "nbs" / "09_profiles.ipynb", 4)
    notebook.metadata["outputs_of"] = rerun.stamp(notebook)
    notebook.cells[0].source += " More words."
    assert rerun.is_current(notebook)
    notebook.cells[-1].source += "\nprint(1)"
    assert not rerun.is_current(notebook)


def test_each_experiment_and_guide_states_its_running_time(notebooks):
    pages = {name: each for name, each in notebooks.items() if not rerun.is_source(each) and "overview" not in name}
    assert pages and not [
        name for name, each in pages.items() if not each.cells[1].source.startswith(rerun.RUNNING_TIME)
    ]


@pytest.mark.parametrize("folder", ["thesis", "shift", "concepts"])
def test_the_verdicts_come_from_real_data_and_are_explained(folder, notebooks):
    verdicts = stored_verdicts(ROOT / "nbs" / folder)
    others = verdicts.query("profile != 'reference'")
    assert others.empty, f"Restore or rerun (tools/rerun.py --force) {', '.join(others.notebook.unique())}."
    for name in verdicts.notebook.unique():
        assert notebooks[f"nbs/{folder}/{name}"].cells[-1].source.startswith("## What this means"), name


@pytest.mark.parametrize("folder", ["thesis", "shift"])
def test_an_overview_has_the_verdicts_that_its_notebooks_have_now(folder, notebooks):
    from usae.studies.verdicts import as_markdown

    outputs = (each for cell in notebooks[f"nbs/{folder}/00_overview.ipynb"].cells for each in cell.get("outputs", []))
    shown = {line for each in outputs for line in each.get("data", {}).get("text/markdown", "").splitlines()}
    assert set(as_markdown(stored_verdicts(ROOT / "nbs" / folder)).splitlines()) <= shown
