"""`task=hf`: fine-tunes a Hugging Face model on a file, as a classifier or as a causal language model."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import Subset

from lrexp.curves import values
from lrexp.errors import InputError, SettingError
from lrexp.tasks import pretrained
from lrexp.tasks.class_labels import class_names, class_numbers
from lrexp.tasks.digits import accuracy
from lrexp.tasks.objective import Batch, FunctionObjective
from lrexp.tasks.task import Task
from lrexp.tasks.text_files import Texts, read_texts
from lrexp.tasks.token_rows import TokenRows, classifier_rows, continuous_rows, language_rows

# Without a validation file, one row in so many is kept for validation, and at most so many rows.
HOLD_OUT, MAX_HELD_OUT = 10, 1000


class FineTuning(FunctionObjective):
    """The model's own loss. In validation each label counts once, whatever the batch size."""

    def __init__(self, classify: bool, notes: Sequence[str]) -> None:
        super().__init__(None, {"accuracy": _accuracy} if classify else {}, None)
        self.notes = notes

    def evaluate(self, model: nn.Module, batches: Iterable[tuple[Batch, int]]) -> dict[str, float]:
        return super().evaluate(model, ((batch, self.labelled_tokens(batch) or 0) for batch, _ in batches))


def _accuracy(output: Any, labels: Tensor) -> Tensor:
    return accuracy(output.logits, labels)


def fine_tune(
    model: str | None = None,
    data: str | None = None,
    val_data: str | None = None,
    text_column: str = "text",
    label_column: str | None = "label",
    max_length: int = 128,
    lora: int | None = None,
    lora_alpha: float = 8,
    lora_targets: Sequence[str] | str | None = None,
    encoding: str | None = None,
) -> Task:
    """The model of this name on the file `data`. `HuggingFaceConfig` in config/schemas.py has the keys."""
    if not model or not data:
        raise InputError(
            "task=hf needs a model and a file, as in task.model=distilbert/distilbert-base-uncased "
            "task.data=reviews.csv."
        )
    max_length = values.whole("max_length", max_length, least=2)
    rank, lora_alpha = values.whole("lora", lora or 0, least=0), values.positive("lora_alpha", lora_alpha)
    has_parquet = any(str(path).lower().endswith(".parquet") for path in (data, val_data))
    needed = ["transformers", *(["peft"] if rank else []), *(["pandas"] if has_parquet else [])]
    if missing := [name for name in needed if find_spec(name) is None]:
        raise InputError(f"task=hf needs {' and '.join(missing)}. Run: pip install 'lrexp[hf]'")

    paths = {"data": data} if val_data is None else {"data": data, "val_data": val_data}
    files = {key: read_texts(key, path, text_column, label_column, encoding) for key, path in paths.items()}
    labels = files["data"].labels
    classify = labels is not None
    if any((file.labels is not None) != classify for file in files.values()):
        raise SettingError(paths, "do not both have labels. Give two files with the same columns.")
    classes = [] if labels is None else class_names(labels, {"data": data, "label_column": label_column})

    config, tokenizer = pretrained.load_config(model, classify), pretrained.load_tokenizer(model)
    if classify:
        classes = _set_classes(config, classes)
        config.pad_token_id = tokenizer.pad_token_id  # by which a decoder finds a row's last token
    else:
        tokenizer.padding_side, config.use_cache = "right", False
    rows = {
        key: _rows(file, tokenizer, max_length, classes, {key: paths[key]}) for key, file in files.items()
    }
    train, val = rows.values() if val_data is not None else _split(rows["data"], data)
    lengths = np.concatenate([each.lengths() for each in rows.values()])
    _check_length(lengths.max(initial=0), max_length, config, tokenizer)

    network, new_weights = pretrained.load_model(model, config, classify)
    if rank:
        network = pretrained.add_lora(network, rank, lora_alpha, lora_targets, classify, new_weights)
    new_layers = sorted({name.rpartition(".")[0] or name for name in new_weights})
    kind = f"a classifier of {_listed(classes)}" if classify else "a causal language model"
    notes = [f"Training {kind} on {len(train):,} rows, and validating on {len(val):,}."]
    if new_layers:
        notes.append(f"These layers are not pretrained, and start at random: {_listed(new_layers)}.")
    if not files["data"].is_continuous and (full := int((lengths == max_length).sum())):
        notes.append(f"task.max_length={max_length} is reached by {full:,} of the rows, which end there.")
    return Task(
        network,
        train,
        val,
        param_groups=_decay_groups(network),
        collate=pretrained.padding_collator(tokenizer, classify),
        compute_loss=FineTuning(classify, notes),
    )


def _set_classes(config: Any, classes: list[str]) -> list[str]:
    """Gives the config these classes. Returns them in order: the model's own, if it has the same ones."""
    own = [name for _, name in sorted(config.id2label.items())]
    classes = own if sorted(own) == sorted(classes) else classes
    config.id2label = dict(enumerate(classes))
    config.label2id = {name: number for number, name in enumerate(classes)}
    config.problem_type = "single_label_classification"
    return classes


def _rows(
    file: Texts, tokenizer: Any, max_length: int, classes: Sequence[str], source: dict[str, str]
) -> TokenRows:
    """The file's texts as tokens, with their labels."""
    if file.labels is not None:
        return classifier_rows(file.texts, class_numbers(file.labels, classes, source), tokenizer, max_length)
    if file.is_continuous:
        return continuous_rows(file.texts[0], tokenizer, max_length)
    return language_rows(file.texts, tokenizer, max_length)


def _split(rows: TokenRows, path: str) -> tuple[Subset[Any], Subset[Any]]:
    """The training rows and the validation rows, which are the same for every seed."""
    if len(rows) < 2:
        raise SettingError(
            {"data": path}, "leaves nothing for validation. Give a longer file, or task.val_data."
        )
    size = min(max(len(rows) // HOLD_OUT, 1), MAX_HELD_OUT)
    order: Any = np.random.RandomState(0).permutation(len(rows))
    return Subset(rows, order[size:]), Subset(rows, order[:size])


def _check_length(longest: int, max_length: int, config: Any, tokenizer: Any) -> None:
    limit = min(tokenizer.model_max_length, max(getattr(config, "max_position_embeddings", 0), 0) or longest)
    if longest > limit:
        raise SettingError(
            {"max_length": max_length}, f"is more than the model takes. Give at most {limit} tokens."
        )


def _decay_groups(model: nn.Module) -> list[dict[str, Any]]:
    """The trained weights. Biases and normalisation layers get no weight decay, as in the `Trainer`."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in trained if weight.ndim > 1]},
        {"params": [weight for weight in trained if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if names[6:] else "")
