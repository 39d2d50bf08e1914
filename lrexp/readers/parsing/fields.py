"""Finds where a printed line has its rates, its counters and its metrics."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lrexp.readers.parsing.names import RATE_WORD, SETTING_WORDS, STEP_NAMES, VALIDATION, is_counter, is_rate
from lrexp.readers.parsing.scanning import Line, Span

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
# With separators of thousands, or without
COUNT = r"(?:\d{1,3}(?:,\d{3})+(?![\d.])|\d{1,15})"
# What stands between a name and its value, as in `lr 1`, `'lr': '1'`, `lr=[1]` and `| lr | 1 |`
BETWEEN = r"""(?:[ \t"':=|│┃#>\[(]|->|tensor\(|np\.float\d\d\(){1,60}"""
OUT_OF = rf"(?:\]? ?(?:/|of) *\[?(?P<total>{COUNT})(?![\d.:]\d))?"

RATE_NAME = (
    rf"(?:(?:{SETTING_WORDS}) )?(?:[a-z0-9]{{1,30}}[_/.]){{0,5}}"
    rf"{RATE_WORD}(?:-[a-z]+)?[\w/]{{0,40}}(?:\[\d+\]|\([a-z]+\))?"
)
# As in "setting learning rate to", "learning rate of group 0 is" and "lr changed from 0.1 to"
WORDS = (
    r"(?: (?:of|for|group \d+|is|now|set|was|to|changed|adjusted|updated|reduced|decayed"
    rf"|from {NUMBER}(?= to )))*"
)

STEP_WORDS = (*STEP_NAMES, "iters", "iterations", "itr", "it", "s")
# `Iter(train) [10/200]`, `global step 10` and `"num_updates": "10"`. A lone `s` needs its colon.
STEP = re.compile(
    r"(?<![\w-])(?:(?:cur|current|train|opt)_)?"
    rf"(?P<name>global[ _]?(?:step|iter)|{'|'.join(STEP_WORDS[:-1])}|(?<![^ ])s(?=:))(?<!s/step)(?<!s/it)"
    rf"(?:\([a-z]+\)|_idx|_id)?(?:{BETWEEN})?(?P<value>{COUNT})(?!\d|\.\d){OUT_OF}"
)
# `Epoch 3/90` and `Epoch(train) [3]`, or `Train: 3 [10/200]` and `[3/90][10/200]` without the word
EPOCH = re.compile(
    r"(?<![\w-])(?P<name>(?:cur_|current_)?epoch|ep"
    r"|train(?=:? \[?\d+(?:/\d+)?\]? ?\[)|(?=\[\d+/\d+\] ?\[ *\d+/))"
    rf"(?:\([a-z]+\))?(?:{BETWEEN})?(?P<value>\d{{1,9}}(?:\.\d+)?(?:e-\d+)?){OUT_OF}"
)
# A progress bar's `10/200`, but no date
FRACTION = re.compile(
    r"(?<![\w/.:-])(?P<name>)(?P<value>\d{1,15}) ?/ *(?P<total>\d{1,15})(?![\w/:]|\.\d|[ -]\d+:\d)"
)
PHASE = re.compile(
    rf"(?<![a-z])(?P<training>train|training)(?![a-z])|{VALIDATION.pattern}|validating|testing"
)
# The words that belong to the name after them, as in `best val loss` and `top-5 accuracy`
QUALIFIER = rf"(?:train|training|avg|best|min|max|previous|ema|top[-_ ]?\d|{VALIDATION.pattern})[ :]+"
# As in `accuracy of the network on the 10000 test images: 53` and `loss after epoch 3: 0.5`
PHRASE = (
    r" (?:of|on|for|at|after|in) (?=[^:=,|]{0,60}?(?:train|val|test|dev|epoch|step))[^:=,|]{1,70}(?=[:=])"
)
METRIC = re.compile(
    rf"(?<![\w/@.])(?P<name>(?:{QUALIFIER}){{0,3}}[a-z][\w/@.-]{{0,60}})"
    rf"(?P<phrase>(?:(?<=loss)|(?<=accuracy)|(?<=acc)|(?<=error)|(?<=perplexity))(?:{PHRASE}| is| was| of))?"
    rf"{BETWEEN}(?:(?P<right>\d+) ?/ ?(?P<total>\d+)(?P<percent> *\([\d.]+ ?%\))?"
    rf"|(?!\d+,\d)(?P<value>{NUMBER})(?![\w/:-]|\.\d|%\|| ?\[ *\d+/)(?: +\( *(?P<mean>{NUMBER})\))?)"
)
NOT_METRICS = (*STEP_WORDS, "rate", "info", "cuda", "from", "to", "of", "the", "in", "on", "at", "for")
WORD_AT_END = re.compile(r"([a-z]*)[^a-z]*$")


class Count(NamedTuple):
    """A step or an epoch in a line."""

    # The word before it. Empty for a bare `10/200`.
    name: str
    value: Span
    # What it counts up to, if the line says so
    total: Span | None
    # Whether it has no decimals
    is_whole: bool

    @classmethod
    def of(cls, match: re.Match[str]) -> "Count":
        total = match.span("total") if match["total"] else None
        return cls(match["name"], match.span("value"), total, match["value"].replace(",", "").isdecimal())


class Measure(NamedTuple):
    """A metric's number in a line."""

    value: Span
    # What to divide it by, as in `9900/10000`, and whether the line gives that share in percent
    total: Span | None = None
    in_percent: bool = False


def rate_pattern(name: str = RATE_NAME) -> re.Pattern[str]:
    """Matches a rate, or a list of them, after a name that the regular expression `name` matches."""
    return re.compile(
        rf"(?<![a-z0-9])(?P<name>{name}){WORDS}(?P<between>{BETWEEN})"
        rf"(?P<values>{NUMBER}(?:'?, ?'?{NUMBER}(?=[],)'])){{0,200}})(?![\w/%]|\.\d)"
    )


def rates(line: Line, pattern: re.Pattern[str]) -> dict[str, Span]:
    """The line's rates by name. A list `lr=[a, b]` has the names `lr` and `lr_1`."""
    found: dict[str, Span] = {}
    for match in pattern.finditer(line.pattern):
        name = line.name(match.span("name"))
        values = list(re.compile(NUMBER).finditer(line.pattern, *match.span("values")))
        is_list = "[" in match["between"] or "(" in match["between"]
        for group, value in enumerate(values if is_list else values[:1]):
            found.setdefault(f"{name}_{group}" if group else name, value.span())
    return found


def counts(line: Line) -> tuple[Count | None, Count | None]:
    """The line's step and its epoch. Of several steps, the one that is likeliest to count updates."""
    epoch = EPOCH.search(line.pattern)
    step = min(STEP.finditer(line.pattern), key=_rank, default=None)
    if step is None or (step["name"] == "batch" and not step["total"]):
        bare = (x for x in FRACTION.finditer(line.pattern) if epoch is None or x.start() >= epoch.end())
        step = next((x for x in bare if line.is_at_most(x.span("value"), x.span("total"))), step)
    return None if step is None else Count.of(step), None if epoch is None else Count.of(epoch)


def metrics(line: Line, of_training: bool = False) -> dict[str, Measure]:
    """The line's other numbers by name. In `test: loss 0.5, acc 0.9` they are `test loss` and `test acc`.

    With `of_training`, the words before the first of them say nothing of its phase.
    """
    found = list(_named_metrics(line, of_training))
    repeats = Counter(name for name, _ in found)
    measures: dict[str, Measure] = {}
    for name, match in found:
        word = re.search(r"(?<![\w.%/])([a-z]+) $", line.pattern[: match.start()][-30:])
        if repeats[name] > 1 and word:  # as in `box loss 0.1, class loss 0.2`
            *phase, last = name.split()
            name = " ".join([*phase, word[1], last])
        if match["right"]:
            measure = Measure(match.span("right"), match.span("total"), bool(match["percent"]))
        else:
            # In `loss 0.5 (0.9)`, the second is the mean of the batches so far.
            measure = Measure(match.span("mean" if match["mean"] and VALIDATION.search(name) else "value"))
        measures.setdefault(name, measure)
    return measures


def last_word(text: str) -> str:
    """The letters that come last in a text."""
    match = WORD_AT_END.search(text[-30:])
    return "" if match is None else match[1]


def _named_metrics(line: Line, of_training: bool) -> Iterator[tuple[str, re.Match[str]]]:
    """Each metric's name and match. The name begins with the word for validation that applies to it."""
    # The phase that the words between the metrics have set, and that in the last name to have one
    heading, latest, carries = "", "", False
    names: set[str] = set()
    end = 0
    for match in METRIC.finditer(line.pattern):
        word = " ".join(match["name"].replace(":", " ").split()).rpartition(" ")[2]
        if is_rate(word) or is_counter(word) or word in NOT_METRICS or (match["right"] and "acc" not in word):
            continue
        name = " ".join(line.name(match.span("name")).replace(":", " ").split())
        name = re.sub(r"\btop[- ](?=\d )", "top", name)
        before = line.pattern[end : match.start()] if end or not of_training else ""
        if (phase := _last_phase(before + (match["phrase"] or ""))) is not None:
            heading, carries = phase, False
        if (own := _last_phase(name)) is not None:
            latest, carries = own, " " in name
        else:
            carries = carries and "|" not in before
            name = f"{latest if carries or (name in names and latest) else heading} {name}".lstrip()
        names.add(name)
        end = match.end()
        yield name, match


def _last_phase(text: str) -> str | None:
    """The last word for validation in a text, an empty string for one for training, and else None."""
    found = list(PHASE.finditer(text))
    if not found:
        return None
    return (
        ""
        if found[-1]["training"]
        else {"validating": "val", "testing": "test"}.get(found[-1][0], found[-1][0])
    )


def _rank(step: re.Match[str]) -> int:
    return -1 if step["name"].startswith("global") else STEP_WORDS.index(step["name"])
