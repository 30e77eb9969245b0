"""What users stored in any format version must open in every later release. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import usae

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["format-1", "format-2", "format-3", "format-4"])
def stored(request):
    return FIXTURES / request.param


@pytest.fixture
def expected(stored):
    return load_file(stored / "expected.safetensors")


def test_activations(stored, expected):
    acts = usae.Activations.load(stored / "activations")
    assert acts.views[:2] == ["en", "lv"] and acts.origin("lv").source.pool == "word" and len(set(acts.groups)) == 2
    assert " ".join(acts.words("en")[:3]) == " ".join(acts.texts["en"][0].split()[:3])
    assert_close(acts["lv"], expected["x"], rtol=0, atol=0)


def test_run(stored, expected):
    sae = usae.load(stored / "run")
    assert sae.is_finished and sae.history.step.max() == 8 and sae.origin("lv").source.layer == 1
    assert_close(sae.encode(expected["x"], "lv"), expected["z"])
    assert_close(sae.decode(expected["z"], "en"), expected["decoded"])


def test_checkpoint(stored, tmp_path):
    shutil.copytree(stored / "checkpoint", tmp_path / "run")
    stopped = usae.load(tmp_path / "run")
    assert stopped.step == 4
    resumed = usae.train(usae.Activations.load(stored / "activations"), out=tmp_path / "run", device="cpu")
    assert resumed.is_finished and resumed.records[:4] == stopped.records
    assert resumed.history.loss.iloc[-1] == pytest.approx(usae.load(stored / "run").history.loss.iloc[-1], rel=0.05)
    # It carries on through the focus that it was trained with, so its weights end where the unbroken run's did.
    assert_close(resumed.W_enc, usae.load(stored / "run").W_enc, rtol=0, atol=2e-3)


def test_a_finished_run_can_be_extended(stored, tmp_path):
    shutil.copytree(stored / "run", tmp_path / "run")
    longer = usae.train(usae.Activations.load(stored / "activations"), out=tmp_path / "run", steps=12, device="cpu")
    assert longer.step == 12 and longer.records[:8] == usae.load(stored / "run").records


def test_what_version_2_added():
    stored = FIXTURES / "format-2"
    acts, sae = usae.Activations.load(stored / "activations"), usae.load(stored / "run")
    assert acts.outliers == {"en": 0, "lv": 1} and acts.texts["en"][1].words[0] == "May I"
    assert sae.config.nested == (8,) and sae.activation.threshold.any()


def test_what_version_3_added():
    stored = FIXTURES / "format-3"
    acts, sae = usae.Activations.load(stored / "activations"), usae.load(stored / "run")
    assert acts.texts["lv"][3] is None and acts.has("lv").sum() == 5 and acts.widths["gpt2"] == 12
    assert sae.origin("gpt2").source.model == "openai-community/gpt2" and sae.origin("gpt2").language == "en"
    assert sae.encode(acts["gpt2"], "gpt2").any() and "the" in sae.labels.vocabulary("en") and len(sae.rarity) == 16


def test_what_version_4_added():
    stored = FIXTURES / "format-4"
    sae = usae.load(stored / "checkpoint")
    assert (stored / "checkpoint" / "checkpoint-4-2-of-2.safetensors").exists() and sae.n_features == 16
    assert sae.origin("lv").source.language_tag == "lvs_Latn"
