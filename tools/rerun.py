"""Regenerate the outputs stored in notebooks, with the `reference` profile.

    python tools/rerun.py                 every notebook
    python tools/rerun.py nbs/thesis      a folder, or single notebooks

A notebook is skipped if neither it nor the package has changed since it was last run here, unless you pass --force.
Activations and trained models are cached, so a notebook that was interrupted carries on where it stopped.
"""

import argparse
import os
import re
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbdev.clean import clean_nb

from usae.cache import entry
from usae.files import atomic

ROOT = Path(__file__).parent.parent
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(path: Path, notebook: nbformat.NotebookNode) -> None:
    for cell in notebook.cells:
        if re.search(r"^#\|\s*eval:\s*false", cell.source, re.M):
            cell.metadata.tags = ["skip-execution"]
    resources = {"metadata": {"path": path.parent}}
    NotebookClient(
        notebook, resources=resources, record_timing=False, coalesce_streams=True, extra_arguments=["--log-level=ERROR"]
    ).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            hidden = re.search(r"^#\|\s*hide\b", cell.source, re.M)
            # A widget here is a progress bar.
            cell.outputs = [each for each in cell.outputs if not hidden and WIDGET not in each.get("data", {})]
    notebook.metadata.pop("widgets", None)
    clean_nb(notebook)
    with atomic(path) as partial:
        nbformat.write(notebook, partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT / "nbs"])
    parser.add_argument("--force", action="store_true")
    args = parser.parse_args()
    profile = os.environ.setdefault("USAE_PROFILE", "reference")
    os.environ["TQDM_DISABLE"] = "1"
    found = [each for path in args.paths for each in (sorted(path.rglob("*.ipynb")) if path.is_dir() else [path])]
    # An overview reads the results of the notebooks beside it.
    for path in sorted(found, key=lambda path: "overview" in path.name or "index" in path.name):
        if ".ipynb_checkpoints" in path.parts:
            continue
        notebook = nbformat.read(path, as_version=4)
        code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        stamp = entry("reruns", [str(path.resolve()), profile, code])
        if args.force or not stamp.exists():
            print(path, end=" ", flush=True)
            start = time.monotonic()
            execute(path, notebook)
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()
            print(f"{time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
