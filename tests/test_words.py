"""Words are facts about a text: every tokenizer gives the same ones, and each gets a vector."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoTokenizer

import usae
from usae.activations.passes import embed
from usae.activations.pooling import pool_batch
from usae.activations.tokens import tokenize
from usae.corpora.words import is_blank, word_bounds
from usae.errors import InputError

SMOL, XLMR, MBERT = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-multilingual-cased",
)
SCRIPTS = [
    'the child\'s ½ ﬁne, 2.50 "Bērns." e\u0301 İß',
    "コーヒーを飲む。ｺｰﾋｰ",
    "他说我们喜欢𠮷野家！",
    "นาฬิกามีมือสองข้าง น้ำ",
    "ကျွန်တော်ကော်ဖီသောက်တယ်။",
    "الشرطة، ﷺ שלום",
    "बच्चा पानी 한국어를",
    "😀👨\u200d👩\u200d👧 \n\t\u00a0\u00ad\u200b\u200e\ufeff\ufffd\x00<s>",
]
pieces = st.sampled_from(SCRIPTS).flatmap(lambda script: st.just(script) | st.text(script, max_size=8))
tokenizer_of = cache(AutoTokenizer.from_pretrained)


@pytest.mark.parametrize("model", [SMOL, XLMR, MBERT, "openai-community/gpt2"])
@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(pieces | st.text(max_size=3), min_size=1, max_size=5).map("".join), st.integers(0, 99))
@example("他说", 0)
def test_every_word_has_a_vector_and_its_whole_span(model, text, seed):
    assume(not is_blank(text) and tokenizer_of(model).tokenize(text))
    (tokens,) = tokenize(tokenizer_of(model), [text])
    size = len(tokens.ids)
    sinks = np.random.default_rng(seed).random((1, size)) < 0.2 * (seed % 2)
    words, each = (pool_batch(torch.eye(size)[None], sinks, [tokens], pool) for pool in ("word", "token"))

    assert np.array_equal(words.spans[:, :2], word_bounds(text))
    covered = np.zeros(len(text), int)
    for start, end, _ in words.spans:
        covered[start:end] += 1
        assert not is_blank(text[start:end])
    assert covered.max() == 1 and is_blank("".join(np.array(list(text), object)[covered == 0]))
    assert (np.diff(each.spans[:, :2].ravel()) >= 0).all()

    # The tokens' vectors are those of a basis, so a word's vector shows which tokens it was made from.
    assert_close(words.vectors.sum(1), torch.ones(len(words.vectors)))
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "split_special_tokens": True}
    starts, ends = np.array(tokenizer_of(model)(text, **options)["offset_mapping"]).T
    overlaps = (starts < words.spans[:, 1:2]) & (ends > words.spans[:, :1]) & (starts < ends)
    assert (words.vectors.numpy()[overlaps & ~sinks] > 0).all()
    assert np.array_equal((words.vectors.numpy() * sinks).any(1), words.spans[:, 2] < 0)


def test_unspaced_scripts_and_words_of_your_own(tmp_path):
    own = ["New York", "is", "n't", "small"]
    acts = usae.collect(usae.Corpus({"text": ["コーヒーを飲む", "他说", own, " ".join(own)]}), XLMR, 1)
    assert acts.words("text") == ["コーヒー", "を", "飲む", "他", "说", *own, "New", "York", "is", "n't", "small"]
    assert_close(embed([own], acts.source).read(), acts.take([2])["text"], atol=0.05, rtol=0.05)
    acts.save(tmp_path)
    assert usae.Activations.load(tmp_path).fingerprint == acts.fingerprint


def test_a_text_that_the_tokenizer_drops_is_named(tiny_model):
    from transformers import AutoModel

    with pytest.raises(InputError, match="Row 1 of 'es'"):
        corpus = usae.Corpus({"en": ["a", "b"], "es": ["c", "\ufffd"]})
        usae.collect(corpus, AutoModel.from_pretrained(tiny_model), 0, tokenizer=tokenizer_of(MBERT))


def test_sinks_keep_their_words_and_stay_out_of_training():
    texts = ["Paper burns.", "Engineers built it.", "Paper", *usae.load_corpus("sample", "en", limit=12)["en"]]
    acts = usae.collect(usae.Corpus({"en": texts}), SMOL, 17)
    assert acts.words("en")[:8] == ["Paper", "burns", ".", "Engineers", "built", "it", ".", "Paper"]
    vectors, norms = acts.vectors["en"], acts["en"].norm(dim=1)
    assert np.array_equal(vectors.is_outlier(), norms > 10 * norms.median()) and acts.outliers["en"] >= 2
    assert len(acts.aligned) == len(norms) - acts.outliers["en"] and "outliers" in repr(acts)
    sae = usae.train(acts, n_features=64, k=4, steps=20)
    assert 1 / sae.scale < 2 * norms.median() and not sae.encode_texts(["Paper"]).any()
    assert usae.evaluate(sae, acts).table.l0.iloc[0] == pytest.approx(4, abs=0.1)


def test_the_last_token_sees_all_that_the_model_can(tiny_model):
    ending = " ".join(usae.load_corpus("sample", "en", limit=60)["en"])
    corpus, model = (
        usae.Corpus({"en": [f"Oaks. {ending}", f"Elms. {ending}"]}),
        usae.load_model(tiny_model, precision="fp32"),
    )
    seen = []
    with model.module.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0].numel())):
        whole = usae.collect(corpus, model, 1, pool="last")
        assert min(seen) > 512 and not torch.equal(*whole["en"])
        seen.clear()
        short = usae.collect(corpus, model, 1, pool="last", max_length=64)
    assert sum(seen) == 2 * 64 and short.long_texts == {"en": 2} and short.words("en") == [".", "."]


@pytest.mark.parametrize("has_stops", [True, False])
def test_long_rows_keep_their_word_pairs(has_stops):
    corpus = usae.load_corpus("sample", ["en", "es"], limit=200)
    texts = {view: [text if has_stops else text.rstrip(".?!") for text in corpus[view]] for view in corpus.languages}
    short = usae.collect(usae.Corpus(texts), XLMR, 7)
    long = usae.collect(usae.Corpus({view: [" ".join(column)] for view, column in texts.items()}), XLMR, 7)
    sentences = [
        np.searchsorted(np.cumsum([len(text) + 1 for text in texts[view]]), long.vectors[view].spans[rows, 0], "right")
        for view, rows in zip(texts, long.aligned.T)
    ]
    right = np.equal(*sentences).sum()
    assert right > 0.9 * len(short.aligned) and right > 0.9 * len(long.aligned)
