"""The thesis's notebooks under the `paper` profile, on a tiny random Gemma and a small stand-in for MultiEURLEX."""

from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
import torch
from transformers import AutoTokenizer, GemmaConfig, GemmaForCausalLM

import usae
from usae.studies import thesis
from usae.studies.common import Verdict

FOLDER = Path(__file__).parent.parent / "nbs" / "thesis"


@pytest.fixture(scope="module")
def paper(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
    }
    GemmaForCausalLM(GemmaConfig(vocab_size=1000, num_hidden_layers=10, **sizes)).save_pretrained(folder / "gemma")
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(folder / "gemma")
    laws = usae.load_corpus("sample", limit=100).to_frame().assign(group=lambda frame: frame.index)
    laws.to_parquet(folder / "multi_eurlex.parquet")
    laws.assign(ab=laws.lv).to_parquet(folder / "wikipedia.parquet")
    real = thesis.SETUPS["paper"]
    short = {
        "thesis": real.thesis | {"steps": 3, "batch_size": 8},
        "small": real.small | {"steps": 3},
        "lm_steps": 2,
        "seeds": (0,),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(thesis.SETUPS, "paper", replace(real, model=str(folder / "gemma"), gpt2_layer=0, **short))
        patch.setenv("USAE_PROFILE", "paper")
        patch.setenv("USAE_DATA", str(folder))
        yield


@pytest.mark.parametrize("path", sorted(FOLDER.glob("0[1-8]_*.ipynb")), ids=lambda path: path.stem)
def test_notebook_reaches_its_verdict(path, paper):
    *cells, last = (cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    before, call, arguments = last.rpartition("Verdict(")
    exec("\n".join([*cells, f"{before}verdict = {call}{arguments}"]), names := {})
    assert isinstance(names["verdict"], Verdict)


def test_the_configuration_is_the_thesiss(paper):
    setup = thesis.setup()
    (sae,) = setup.fit_thesis(setup.law_activations("en", "es"))
    assert (sae.source.layer, sae.source.pool) == (8, "last")
    assert (sae.n_features, sae.config.k, sae.config.k_aux, sae.config.lr) == (32 * 32, 512, 16, 2**-18)
