"""Turns the labels in a file into the numbers of classes."""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from lrexp.errors import SettingError

# With more classes than this, and most of them in one row only, the column holds something else.
FEW_CLASSES = 10


def class_name(label: str) -> str:
    """The label in one spelling: 1, 1.0 and 01 are one class, and so are a composed and a decomposed é."""
    visible = "".join(each for each in label if each not in "\u200b\u200e\u200f\u2060\ufeff")
    label = " ".join(unicodedata.normalize("NFC", visible).split())
    number = _number(label)
    return label if number is None or number != number.to_integral_value() else str(int(number))


def class_names(labels: Sequence[str], source: Mapping[str, object]) -> list[str]:
    """The classes in order: by value if all are numbers. `source` has the settings that an error names."""
    names = dict.fromkeys(map(class_name, dict.fromkeys(labels)))
    if len(names) < 2:
        raise SettingError(source, f"give every row the label {labels[0]}. Give at least two classes.")
    numbers = {name: number for name in names if (number := _number(name)) is not None}
    are_numbers = len(numbers) == len(names)
    if are_numbers and (fractions := [name for name, number in numbers.items() if number % 1]):
        raise SettingError(
            source,
            f"give labels such as {fractions[0]}, and task=hf only classifies. Give names or whole numbers, "
            "or for regression use Task.from_trainer.",
        )
    if len(names) > max(FEW_CLASSES, len(labels) / 2):
        raise SettingError(
            source,
            f"give {len(names):,} different labels to {len(labels):,} rows, which is too many to be "
            "classes. Name the column of classes, or null to train a language model.",
        )
    if len(numbers) > 1 and not are_numbers:  # such as n/a, where a label is missing
        word = next(name for name in names if name not in numbers)
        raise SettingError(
            source, f"give the label {word} among numbers. Remove its rows, or give every class a name."
        )
    spellings: dict[str, str] = {}
    for name in names:
        if (
            other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip(".,;"), name)
        ) != name:
            raise SettingError(source, f"give the labels {other} and {name}. Spell each class in one way.")
    return sorted(numbers, key=numbers.__getitem__) if are_numbers else sorted(names)


def class_numbers(labels: Sequence[str], classes: Sequence[str], source: Mapping[str, object]) -> list[int]:
    """Each label's place in `classes`."""
    places = {name: place for place, name in enumerate(classes)}
    names = {label: class_name(label) for label in dict.fromkeys(labels)}
    if unknown := [name for name in names.values() if name not in places]:
        raise SettingError(
            source,
            f"has the label {unknown[0]}, which no training row has. Use only theirs: "
            f"{', '.join(classes[:20])}{', ...' if classes[20:] else '.'}",
        )
    return [places[names[label]] for label in labels]


def _number(label: str) -> Decimal | None:
    with suppress(InvalidOperation):
        number = Decimal(label)
        # Not a code such as 1e999
        if number.is_finite() and number.adjusted() < 18:
            return number
    return None
