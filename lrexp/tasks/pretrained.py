"""Loads a Hugging Face model and its tokenizer, and adds LoRA. Errors name the keys of `task=hf`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from lrexp.errors import SettingError, is_out_of_memory


def _transformers(module: str = "") -> Any:
    """The library, or one of its modules. It is an extra, and takes seconds to load."""
    return import_module(f"transformers{module}")


@contextmanager
def _loading(name: str) -> Iterator[str]:
    """Gives the name to load by. Keeps transformers quiet, which would report once for each job."""
    folder, logging = Path(name).expanduser(), _transformers(".utils.logging")
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield str(folder) if folder.exists() else name
    except Exception as error:  # of the Hub, of safetensors, or of a tokenizer's own library
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        what = "cannot be loaded" if folder.exists() else "is no folder, and cannot be loaded from the Hub"
        raise SettingError(
            {"model": name},
            f"{what} ({cause}). Give a name such as distilbert/distilbert-base-uncased, or a folder with "
            "what save_pretrained wrote for a model and its tokenizer.",
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_config(name: str, classify: bool) -> Any:
    """The model's config, if it can be a classifier or else a causal language model."""
    with _loading(name) as source:
        config = _transformers().AutoConfig.from_pretrained(source, trust_remote_code=False)
    kind, modeling_auto = config.model_type, _transformers(".models.auto.modeling_auto")
    if classify and kind not in modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES:
        raise SettingError({"model": name}, f"is a {kind}, which cannot classify texts. Give another model.")
    # BERT has a class for causal modelling too, in which it would see the token that it is to predict.
    sees_ahead = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(
        config, "is_decoder", False
    )
    if not classify and (sees_ahead or kind not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        raise SettingError(
            {"model": name},
            f"is a {kind}, and data without labels train a causal language model. Give one such as "
            "distilbert/distilgpt2, or a table with a column of labels.",
        )
    return config


def load_tokenizer(name: str) -> Any:
    """The model's tokenizer, with a token to pad with."""
    with _loading(name) as source:
        tokenizer = _transformers().AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        # Without its files, transformers 5 builds a tokenizer to which every word is unknown.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("it has no tokenizer")
        if tokenizer.pad_token is None:
            if tokenizer.eos_token is None:
                raise ValueError("its tokenizer has neither a pad_token nor an eos_token")
            tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def padding_collator(tokenizer: Any, classify: bool) -> Any:
    """Pads a batch to its longest row. A language model's labels are padded with -100."""
    library = _transformers()
    return (library.DataCollatorWithPadding if classify else library.DataCollatorForSeq2Seq)(tokenizer)


def load_model(name: str, config: Any, classify: bool) -> tuple[Any, list[str]]:
    """The model in float32, and the names of its weights that are not pretrained."""
    library = _transformers()
    auto = library.AutoModelForSequenceClassification if classify else library.AutoModelForCausalLM
    with _loading(name) as source:
        model, found = auto.from_pretrained(
            source,
            config=config,
            ignore_mismatched_sizes=classify,
            output_loading_info=True,
            trust_remote_code=False,
        )
    resized = (each if isinstance(each, str) else each[0] for each in found["mismatched_keys"])
    return model.float(), sorted({*found["missing_keys"], *resized})


def add_lora(
    model: Any,
    rank: int,
    alpha: float,
    targets: Sequence[str] | str | None,
    classify: bool,
    new_weights: Sequence[str],
) -> Any:
    """The model with LoRA adapters, and all else frozen but a classifier's head and the new weights."""
    import peft

    config = peft.LoraConfig(
        r=rank,
        lora_alpha=alpha,  # type: ignore[arg-type]
        target_modules=(targets if isinstance(targets, str) else list(targets or _attention_layers(model)))
        or "all-linear",
        fan_in_fan_out=any(isinstance(module, _transformers().Conv1D) for module in model.modules()),
        task_type="SEQ_CLS" if classify else "CAUSAL_LM",
    )
    # peft knows a head only by the names classifier and score, and BART's has another.
    body = set(model.base_model.parameters())
    trained = {
        weight
        for name, weight in model.named_parameters()
        if name in new_weights or (classify and weight not in body)
    }
    try:
        adapted = peft.get_peft_model(model, config)
    except ValueError as error:
        names = dict.fromkeys(name.rpartition(".")[2] for name in _linear_layers(model))
        raise SettingError(
            {"lora_targets": targets},
            f"names no layers that LoRA can adapt. Give all-linear, or a list from: {', '.join(names)}.",
        ) from error
    for name, weight in adapted.named_parameters():
        if weight in trained and ".original_module." not in name:  # of which peft trains a copy
            weight.requires_grad_(True)
    return adapted


def _linear_layers(module: nn.Module, prefix: str = "") -> list[str]:
    kinds = (nn.Linear, _transformers().Conv1D)
    return [name for name, each in module.named_modules(prefix=prefix) if isinstance(each, kinds)]


def _attention_layers(model: nn.Module) -> set[str]:
    blocks = ((name, each) for name, each in model.named_modules() if "Attention" in type(each).__name__)
    return {layer for name, block in blocks for layer in _linear_layers(block, name)}
