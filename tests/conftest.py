import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined


@pytest.fixture(scope="session", autouse=True)
def as_on_a_new_machine(tmp_path_factory):
    "The quick profile, an empty cache and no local data, whatever the user has set."
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("USAE_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("USAE_PROFILE", "USAE_DATA"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    "A folder with a small random Llama, and a tokenizer trained on the sample."
    from tokenizers.implementations import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaModel, PreTrainedTokenizerFast

    from usae import load_corpus

    folder, corpus, pieces = tmp_path_factory.mktemp("model"), load_corpus("sample"), ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        corpus["en"] + corpus["es"] + corpus["lv"], 1000, show_progress=False, special_tokens=["<s>"]
    )
    PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, bos_token="<s>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    LlamaModel(LlamaConfig(vocab_size=1000, **sizes)).save_pretrained(folder)
    return str(folder)
