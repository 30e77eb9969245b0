"""Tiny random models of the classes that cannot be downloaded in a test."""

import torch
import transformers as hf

WIDTH = 32


def save_gemma_and_paligemma(root, tiny_model, version=2):
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_model, add_bos_token=True, pad_token="<pad>", eos_token="<eos>")
    tokenizer.save_pretrained(root / "gemma")
    pictures = hf.SiglipImageProcessorPil(size={"height": 16, "width": 16}, image_seq_length=4)
    (processor := hf.PaliGemmaProcessor(pictures, tokenizer)).save_pretrained(root / "pali")

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_attention_heads": 2, "initializer_range": 0.2}
    text = sizes | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": len(tokenizer)}
    text |= {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": tokenizer.bos_token_id}
    family = {1: "gemma", 2: "gemma2"}[version]
    gemma = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **text))
    for name, weight in gemma.named_parameters():
        if "layernorm" in name:
            weight.data.normal_(std=0.3)
    gemma.save_pretrained(root / "gemma")
    tower = sizes | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 8, "vision_use_head": False}
    config = hf.PaliGemmaConfig(
        text_config=text | {"model_type": family},
        vision_config=tower,
        projection_dim=WIDTH,
        image_token_index=processor.image_token_id,
    )
    pali = hf.PaliGemmaForConditionalGeneration(config)
    pali.model.language_model.load_state_dict(gemma.model.state_dict())
    pali.save_pretrained(root / "pali")
