"""The cache does no work twice, and serves nothing that other code made."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import usae
from usae.cache import entries
from usae.cli.main import main


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("USAE_CACHE", str(tmp_path / "cache"))


def held(kind):
    return sum(each.size for each in entries() if each.path.parent.name == kind)


def test_a_changed_row_costs_one_row(tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("usae.analysis.search.SEGMENT", 256)
    model, corpus = usae.load_model(tiny_model, precision="fp32"), usae.load_corpus("sample", ["en", "es"])
    first = usae.collect(corpus, model, 1)
    sae = usae.train(first, n_features=64, k=4, steps=5)
    usae.SearchIndex(sae, first)
    before, texts = {kind: held(kind) for kind in ("activations", "search")}, []

    en = corpus["en"][:500] + ["A quite new sentence."] + corpus["en"][501:]
    changed = usae.Corpus({"en": en[1:], "es": corpus["es"][1:]})
    with model.module.get_input_embeddings().register_forward_pre_hook(lambda _, ids: texts.append(len(ids[0]))):
        second = usae.collect(changed, model, 1)
    assert sum(texts) == 1 and held("activations") < 1.01 * before["activations"]
    assert torch.equal(second["es"], first.take(slice(1, None))["es"])
    assert_close(second["en"], usae.collect(changed, model, 1, cache=tmp_path / "fresh")["en"], atol=1e-5, rtol=1e-4)
    assert usae.SearchIndex(sae, second).search(en[500], "en")[0].row == 499
    assert held("search") < 1.25 * before["search"]

    assert main(["cache"]) == 0 and "layer 1 by word: 1 texts" in capsys.readouterr().out
    assert main(["cache", "prune"]) == 0 and held("activations")
    assert main(["cache", "prune", "--all"]) == 0 and not list(entries())


def test_a_change_to_the_code_changes_the_keys_of_what_it_makes(tmp_path):
    shutil.copytree(Path(usae.__file__).parent, tmp_path / "usae", ignore=shutil.ignore_patterns("__pycache__"))
    kinds = ["corpora", "activations", "search", "studies", "suites", "reruns"]

    def names():
        script = f"from usae.cache import entry; print(*(entry(kind, 0).name for kind in {kinds}))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).split()

    for module, expected in [("sae/losses.py", kinds[2:]), ("activations/pooling.py", kinds[1:])]:
        before = names()
        with open(tmp_path / "usae" / module, "a") as file:
            file.write("CHANGED = True\n")
        assert [kind for kind, old, new in zip(kinds, before, names()) if old != new] == expected
