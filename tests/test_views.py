"""Gaps, several models, images and streams, each from the corpus to the analyses."""

import gc
import json
import signal
import weakref
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import usae
from usae.activations import passes as collecting
from usae.analysis.metrics import overlaps, retrieval
from usae.cli.main import main
from usae.errors import InputError, Interrupted, StorageError

SMALL = {"n_features": 128, "k": 4, "steps": 12, "batch_size": 64, "device": "cpu"}
OPTIONS = ["--n-features", "64", "--k", "4", "--steps", "10"]


@pytest.fixture(scope="module")
def sample():
    return usae.load_corpus("sample")


@pytest.fixture(scope="module")
def pairs(sample):
    "No row has more than two languages, and no language is in every row."
    parts = [(["en", "es"], sample[:200]), (["en", "lv"], sample[180:260]), (["es", "de"], sample[300:400])]
    return sum(usae.load_corpus(rows, languages) for languages, rows in parts)


@pytest.fixture(scope="module")
def narrow_model(tmp_path_factory):
    "Another width, and another tokenizer."
    import transformers as hf

    folder, tokenizer = tmp_path_factory.mktemp("narrow"), hf.AutoTokenizer.from_pretrained("openai-community/gpt2")
    torch.manual_seed(0)
    hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=24, n_layer=2, n_head=2, initializer_range=0.3)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def stop_after(step):
    return lambda row: row["step"] >= step and signal.raise_signal(signal.SIGINT)


def test_every_analysis_takes_gaps(pairs, tiny_model, tmp_path):
    with patch.object(collecting, "run_pooled", wraps=collecting.run_pooled) as run:
        acts = usae.collect(pairs, tiny_model, 1, cache=tmp_path)
    distinct = {text for language in pairs.languages for text in pairs[language] if text}
    assert sum(len(call.args[1]) for call in run.call_args_list) == len(distinct) < 2 * len(pairs)
    assert {frozenset(views) for views in acts.links} == set(map(frozenset, [("en", "es"), ("en", "lv"), ("es", "de")]))

    acts.save(tmp_path / "saved")
    saved = usae.Activations.load(tmp_path / "saved")
    train, test = saved.take(slice(0, None, 2)), saved.take(slice(1, None, 2))
    sae = usae.train(train, **SMALL)
    report = usae.evaluate(sae, test)
    for row in report.pairs.query("method == 'USAE'").itertuples():
        both = test.take(test.has(row.first, row.second))
        codes = (sae.encode_texts(both.texts[view], view) for view in (row.first, row.second))
        assert row.texts == len(both) and row.p_at_1 == pytest.approx(retrieval(*codes), abs=0.03)

    index = usae.SearchIndex(sae, pairs, cache=tmp_path)
    assert len(index) == 2 * len(pairs) and index.search(pairs["de"][-1], "de", among="de")[0].row == len(pairs) - 1
    assert all(hit.text for hit in index.search("water", top=400))
    assert usae.FeatureIndex(sae, acts).table.filter(like="rate_").max().max() > 0.5
    assert list(usae.language_bias(sae, acts, "es").table.index) == ["es", "en", "de"]
    assert "380 texts" in usae.explore(sae, pairs).about


def test_a_poor_language_spoils_no_other_pair(sample):
    texts = {"en": sample["en"][:60], "es": sample["es"][:60], "de": sample["de"][500:560], "lv": sample["lv"][700:760]}
    acts = usae.collect(usae.Corpus(texts), layer=7)
    assert len(acts.links["en", "es"]) > 0.95 * len(acts.select(["en", "es"]).aligned)


def test_languages_that_were_never_paired_find_each_other(sample):
    corpus = usae.load_corpus(sample[:150], ["en", "es"]) + usae.load_corpus(sample[150:300], ["en", "lv"])
    sae = usae.train(usae.collect(corpus, layer=7), n_features=1024, steps=60)
    new = sample[600:680]
    assert retrieval(sae.encode_texts(new["es"], "es"), sae.encode_texts(new["lv"], "lv")) > 0.85
    with pytest.raises(InputError, match="add_language"):
        sae.encode_texts(new["de"], "de")
    wider = sae.add_language("de", sample["de"][900:920])
    assert retrieval(wider.encode_texts(new["de"], "de"), wider.encode_texts(new["lv"], "lv")) > 0.85


@pytest.mark.parametrize(
    "settings", [{}, {"decoder": "shared", "rank": 2, "cosine_weight": 0.1, "text_weight": 0.1, "sharpen": 2}]
)
def test_every_backend_takes_the_same_steps_on_pairs(pairs, tiny_model, settings):
    acts = usae.collect(pairs, tiny_model, 1)
    settings = SMALL | settings | {"precision": "fp32", "language_shares": {"en": 5, "es": 2, "lv": 1, "de": 1}}
    fused, general = (usae.train(acts, backend=backend, **settings) for backend in ("auto", "autograd"))
    assert_close(fused.state_dict(), general.state_dict(), rtol=1e-2, atol=2e-3)


def test_a_run_on_pairs_resumes_exactly(pairs, tiny_model, tmp_path):
    acts, settings = usae.collect(pairs, tiny_model, 1), SMALL | {"decoder": "shared", "rank": 2}
    with pytest.raises(Interrupted):
        usae.train(acts, out=tmp_path, callback=stop_after(5), **settings)
    resumed, whole = usae.train(acts, out=tmp_path), usae.train(acts, **settings)
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert usae.load(tmp_path).labels.lines == whole.labels.lines


def test_a_rotation_is_not_taken_for_other_concepts(sample):
    x = usae.collect(usae.load_corpus(sample[:300], ["en"]), layer=7)["en"]
    turned = x @ torch.linalg.qr(torch.randn(768, 768, generator=torch.Generator().manual_seed(0))).Q
    train, test = usae.Activations.from_tensors({"model": x, "rotated": turned}).split()
    sae = usae.train(train, n_features=512, k=16, steps=60)
    assert overlaps(*(sae.encode_sparse(test[view], view) for view in test.views))["jaccard"] > 0.95


def test_each_view_of_two_models_works_after_loading(sample, tiny_model, narrow_model, tmp_path):
    views = {"llama": usae.View(tiny_model, 1, "en"), "gpt2": usae.View(narrow_model, 0, "en")}
    acts = usae.collect(sample[:200], views=views | {"es": usae.View(tiny_model, 1)})
    assert acts.widths == {"llama": 32, "gpt2": 24, "es": 32} and set(acts.links) == {
        ("llama", "gpt2"),
        ("llama", "es"),
    }
    train, test = acts.split()
    with pytest.raises(Interrupted):
        usae.train(train, out=tmp_path, callback=stop_after(5), **SMALL)
    assert_close(usae.train(train, out=tmp_path).state_dict(), usae.train(train, **SMALL).state_dict(), rtol=0, atol=0)
    assert usae.train(train, out=tmp_path, steps=15).step == 15

    sae, x = usae.load(tmp_path), test["gpt2"].requires_grad_()
    sae(x, "gpt2").sum().backward()
    assert x.grad.any() and sae.directions("gpt2").shape == (128, 24)
    assert_close(sae.embed(test.texts["gpt2"], "gpt2").read(), test["gpt2"], atol=0.05, rtol=0.02)
    assert sae.encode_texts(["A tree."], "gpt2").any() and " tree " in sae.explain("A tree.", "gpt2").summary()
    assert_close(sae.to_sae_lens("gpt2", pooled=True)(x), sae(x, "gpt2"), atol=1e-3, rtol=1e-3)
    assert usae.clamp(sae, 3, 50.0, "gpt2").generate("The", 5) != usae.ablate(sae, 3, "gpt2").generate("The", 5)
    assert usae.SearchIndex(sae, sample[:20]).search(sample["en"][7], "gpt2", among="gpt2")[0].row == 7
    assert "layer 0" in usae.explore(sae, sample[:20]).about and "gpt2" in sae.generate_model_card().text
    assert len(usae.shared_features(sae, sample[200:300], train=train).summary) == 3
    assert sae.add_language("lv", sample["lv"][:9], like="es").encode_texts(sample["lv"][9:20], "lv").any()

    with pytest.raises(InputError, match="width 24"):
        sae.encode(test["llama"], "gpt2")
    with pytest.raises(InputError, match="different models"):
        usae.splice(sae, "llama", into="gpt2")
    with pytest.raises(StorageError, match="gpt2's layer=0"):
        other = views | {"gpt2": usae.View(narrow_model, 1, "en"), "es": usae.View(tiny_model, 1)}
        usae.train(usae.collect(sample[:200], views=other), out=tmp_path)
    with pytest.raises(InputError, match="could be paired"):
        usae.train(usae.collect(sample[:20], views={"en": usae.View(narrow_model), "es": usae.View(tiny_model)}))


def test_tokens_of_two_tokenizers_are_paired_where_they_end_together(sample, tiny_model, narrow_model):
    views = {"llama": usae.View(tiny_model, 1, "lv"), "gpt2": usae.View(narrow_model, 0, "lv")}
    acts = usae.collect(sample[:20], views=views, pool="token")
    ours, theirs = acts.paired("llama", "gpt2").T
    assert len(ours) > 200 and np.array_equal(acts.spans("llama")[ours, 1], acts.spans("gpt2")[theirs, 1])


def test_images_are_a_view(tiny_model, tmp_path):
    digits = usae.load_images("digits", per_class=1)
    images = type(digits)(digits.files[:4], digits.labels[:4])
    views = {"label": usae.View(tiny_model, 1), "image": usae.View("HuggingFaceTB/SmolVLM-256M-Instruct", 1)}
    acts = usae.collect(images, views=views)
    usae.train(acts, out=tmp_path, **SMALL)
    sae = usae.load(tmp_path)
    assert_close(sae.encode_images([images[2]])[0], sae.encode(acts["image"][2], "image"), atol=1e-2, rtol=1e-2)
    assert sae.encode_texts(images.labels, "label").any() and "data:image/jpeg" in usae.explore(sae, images).html


def test_a_stream_resumes_exactly_and_holds_two_buffers(sample, tiny_model, tmp_path):
    def flow():
        return usae.stream(({"text": text} for text in sample["en"]), tiny_model, 1, pool="token", buffer=512)

    settings, alive, read = SMALL | {"steps": 60}, weakref.WeakSet(), []

    def counted(stream):
        def reading(corpus, real=stream.read):
            gc.collect()
            assert len(alive) <= 2  # the held-out texts and the first buffer
            alive.add(acts := real(corpus))
            read.extend(corpus["text"])
            return acts

        stream.read = reading
        return stream

    whole = usae.train(counted(flow()), **settings)
    assert len(read) == len(set(read)) > 100
    assert whole.has_seen(usae.collect(usae.Corpus({"text": read}), tiny_model, 1)).sum() == len(read) - len(
        flow().held
    )
    with pytest.raises(Interrupted):
        usae.train(flow(), out=tmp_path, callback=stop_after(35), **settings)
    n_read, alive = len(read), weakref.WeakSet()
    assert_close(usae.train(counted(flow()), out=tmp_path).state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert read[n_read - 1] == read[-1] and len(read) - n_read < n_read - 20  # a buffer was skipped
    assert usae.train(flow(), out=tmp_path, steps=70).step == 70


def test_a_stream_that_ends(sample, tiny_model):
    texts, settings = sample["en"][:80], SMALL | {"steps": 50}
    assert usae.train(usae.stream(texts, tiny_model, 1, buffer=256), **settings).is_finished
    assert 5 < usae.train(usae.stream(iter(texts), tiny_model, 1, buffer=256), **settings).step < 50


def test_a_stream_of_pairs(pairs, tiny_model):
    mixed = pairs.take(np.random.default_rng(0).permutation(len(pairs)))
    sae = usae.train(usae.stream(mixed, tiny_model, 1, buffer=2048), **SMALL | {"steps": 40})
    assert sae.is_finished and sae.views == pairs.languages


def test_the_command_takes_gaps_views_and_streams(pairs, tiny_model, narrow_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pairs.to_frame().to_csv("pairs.csv", index=False)
    (tmp_path / "web.jsonl").write_text("".join(json.dumps({"id": 1, "text": text}) + "\n" for text in pairs["en"]))
    views = [f"--view=a={tiny_model},layer=1,language=en", f"--view=b={narrow_model},layer=0,language=en"]
    for command in (
        ["pairs.csv", "--out=pairs", "--model", tiny_model, "--test-share=0.4"],
        ["pairs.csv", "--out=models", *views],
        ["web.jsonl", "--out=web", "--stream", "--buffer=1024", "--model", tiny_model, "--pool=token"],
    ):
        assert main(["train", *command, *OPTIONS]) == 0
        assert {"metrics.json", "explorer.html", "labels.json"} <= {
            path.name for path in (tmp_path / command[1][6:]).iterdir()
        }
    assert "shared" in capsys.readouterr().out and usae.load("models").widths == [32, 24]
    assert main(["train", "pairs.csv", "--out=models"]) == 0  # the run knows its views
    assert main(["eval", "models", "sample", "--limit=300"]) == main(["search", "pairs", "pairs.csv", "water"]) == 0
    assert main(["eval", "pairs", "sample", "--limit=300"]) == main(["explain", "--run=pairs", "el agua"]) == 0
