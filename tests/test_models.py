"""Families of models that read text or images in a way of their own, as tiny random ones."""

import pytest
import torch
import transformers as hf
from tiny_models import save_gemma3, save_gemma_and_paligemma, save_nllb
from torch.testing import assert_close

import usae
from usae.activations.hooks import Point, capture
from usae.activations.tokens import run_batch, tokenize
from usae.activations.vision import Vision
from usae.analysis.patching import CleanRun, loss_batches
from usae.errors import InputError

TEXT, EXACT = "The old man said that it was late.", {"precision": "fp32", "device": "cpu"}


def test_paligemma_1_is_read_from_left_to_right_by_collection_and_patching(tiny_model, tmp_path):
    save_gemma_and_paligemma(tmp_path, tiny_model, version=1)
    gemma, pali = (usae.load_model(tmp_path / name, head=True, **EXACT) for name in ("gemma", "pali"))
    point, tokens = Point(1), tokenize(gemma.tokenizer, [TEXT])
    expected, collected = (run_batch(model, tokens, [point], 99)[point] for model in (gemma, pali))
    assert_close(collected, expected, atol=1e-3, rtol=1e-3)  # they have the same weights
    assert_close(CleanRun(pali, loss_batches(pali, [TEXT])[0], [point]).found[point], collected)


def test_gemma_3_reads_images(tiny_model, tmp_path):
    save_gemma3(tmp_path, tiny_model)
    model, point = usae.load_model(tmp_path, head=True, **EXACT), Point(1)
    vision = Vision(model, usae.load_images("digits", per_class=1))
    inputs = vision.processor(text=vision.processor.boi_token, images=vision.images[3], return_tensors="pt")
    whole = capture(model.module, [point], lambda: model.module(**inputs))[point]
    expected = whole[inputs["input_ids"] == model.module.config.image_token_id]
    assert len(expected) == 4
    assert_close(vision.collect([point])[point].take([3]).read(), expected, atol=1e-4, rtol=1e-4)


def test_nllb_is_told_each_language(tmp_path):
    save_nllb(tmp_path)
    corpus = usae.load_corpus("sample", ["en", "lv"], limit=60)
    acts, encoder = (
        usae.collect(corpus, tmp_path, 0, pool="token", **EXACT),
        hf.AutoModel.from_pretrained(tmp_path).encoder,
    )

    def expected(text, tag):
        ids = hf.AutoTokenizer.from_pretrained(tmp_path, src_lang=tag)(text, return_tensors="pt").input_ids
        with torch.no_grad():
            return encoder(ids, output_hidden_states=True).hidden_states[1][0, 1:-1]

    assert_close(acts.take([0])["lv"], expected(corpus["lv"][0], "lvs_Latn"), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(acts.take([0])["lv"], expected(corpus["lv"][0], "eng_Latn"), atol=1e-3)
    usae.train(acts, n_features=32, k=2, steps=2, out=tmp_path.parent / "nllb-run")
    sae = usae.load(tmp_path.parent / "nllb-run").add_language("es", ["Un árbol crece."], like="en")
    assert_close(sae.embed(["Un árbol."], "es").read(), expected("Un árbol.", "spa_Latn"), atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="must be told each text's language"):
        usae.collect(usae.Corpus({"text": [TEXT]}), tmp_path, 0)
