"""Tiny Hugging Face models with random weights, saved to folders so that no test downloads anything."""

import pytest

WORDS = ["good", "bad", "film", "the", "was", "very", "long", "plot"]


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # which TRL would send


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folders of a `bert` and a `gpt`, without dropout. Each word of `WORDS` is one token."""
    import tokenizers
    import torch
    import transformers

    vocabulary = {word: number for number, word in enumerate(["[UNK]", "[END]", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        unk_token="[UNK]",
        eos_token="[END]",
        model_input_names=["input_ids", "attention_mask"],
    )
    bert = transformers.DistilBertConfig(
        vocab_size=10, max_position_embeddings=16, dim=16, hidden_dim=16, n_layers=1, n_heads=2,
        dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0, initializer_range=0.3,
    )  # fmt: skip
    gpt = transformers.GPT2Config(
        vocab_size=10, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1,
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, initializer_range=0.3,
    )  # fmt: skip
    torch.manual_seed(0)
    models = {"bert": transformers.DistilBertForMaskedLM(bert), "gpt": transformers.GPT2LMHeadModel(gpt)}
    folders = {name: tmp_path_factory.mktemp(name) for name in models}
    for name, model in models.items():
        model.save_pretrained(folders[name])
        tokenizer.pad_token = "[UNK]" if name == "bert" else None  # GPT-2's has none
        tokenizer.save_pretrained(folders[name])
    return folders
