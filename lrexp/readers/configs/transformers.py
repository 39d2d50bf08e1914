"""The `TrainingArguments` of transformers, as the trainers built on it and launch scripts give them."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lrexp.curves import shapes, values
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.readers.configs import (
    AUTO,
    PREVIEW,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    config_text,
    deepspeed,
    document,
    is_log,
    is_open,
    parsed,
    refuse_open,
    refuse_untraced,
    scalar,
    script_keys,
    top_level,
)
from lrexp.readers.parsing import shell
from lrexp.readers.parsing.names import RATE_WORD
from lrexp.readers.parsing.text import read_text, reading
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.trace import rate_column

LR, EPOCHS, DEEPSPEED = "learning_rate", "num_train_epochs", "deepspeed"
TYPE, KWARGS = "lr_scheduler_type", "lr_scheduler_kwargs"
FLOORS = {"num_cycles": 0.5, "min_lr": None, "min_lr_rate": None}
# Each type's `lr_scheduler_kwargs`, with their defaults
TYPES: dict[str, dict[str, Any]] = {
    "linear": {},
    "cosine": {"num_cycles": 0.5},
    "cosine_with_restarts": {"num_cycles": 1},
    "polynomial": {"lr_end": 1e-7, "power": 1},
    "constant": {},
    "constant_with_warmup": {},
    "inverse_sqrt": {"timescale": None},
    "cosine_with_min_lr": FLOORS,
    "cosine_warmup_with_min_lr": {**FLOORS, "warmup_lr_rate": None},
    "warmup_stable_decay": {
        "num_decay_steps": None,
        "num_stable_steps": None,
        "warmup_type": "linear",
        "decay_type": "cosine",
        "min_lr_ratio": 0,
        "num_cycles": 0.5,
    },
}
ALL_KWARGS = {key for kwargs in TYPES.values() for key in kwargs}
# Two that follow a metric, and two of axolotl's own
UNTRACED_TYPES = ("reduce_lr_on_plateau", "greedy", "one_cycle", "rex")
WSD_SHAPES = {"linear": shapes.linear, "cosine": shapes.cosine, "1-sqrt": shapes.sqrt}
# The names of axolotl, of diffusers' scripts and of transformers' own scripts without a `Trainer`
ALIASES = {
    "lr_scheduler": TYPE,
    "num_epochs": EPOCHS,
    "max_train_steps": "max_steps",
    "lr_warmup_steps": "warmup_steps",
    "num_warmup_steps": "warmup_steps",
}
# diffusers' keys for `lr_scheduler_kwargs`, each with the only type that it is passed to
DIFFUSERS_KWARGS = {
    "lr_num_cycles": ("cosine_with_restarts", "num_cycles"),
    "lr_power": ("polynomial", "power"),
}
# The defaults of each program. Any other, and one that differs between a program's scripts, is asked for.
PROGRAMS: dict[str | None, Keys] = {
    "transformers": {LR: 5e-5, TYPE: "linear", EPOCHS: 3},
    "transformers or TRL": {TYPE: "linear", EPOCHS: 3},
    "LLaMA-Factory": {LR: 5e-5, TYPE: "linear", EPOCHS: 3},
    "LLaMA-Factory v1": {LR: 1e-4, TYPE: "constant", EPOCHS: 3},
    "ms-swift": {TYPE: "cosine", EPOCHS: 3},
    "ms-swift 2": {"warmup_steps": AUTO},
    "axolotl": {TYPE: "cosine", EPOCHS: 1},
    "diffusers": {"warmup_steps": AUTO},
    None: {},
}
# Keys that only `TrainingArguments` gives a script
TRAINER_KEYS = re.compile(
    r"(?:per_device|save|eval|evaluation|logging|dataloader|do)_\w+|adam_\w+|gradient_\w+|[bf][fp]16"
    r"|report_to|output_dir|seed|weight_decay|max_grad_norm|optim|deepspeed|train_batch_size"
)
# The DeepSpeed configs that these programs ship, none of which has a scheduler
SHIPPED = {
    "ms-swift": r"zero[0-3](_offload)?",
    "LLaMA-Factory": r"examples/deepspeed/ds_z[023](_offload|_autotp|_fp8)?_config\.json",
    "axolotl": r"(.*/)?deepspeed_configs/zero[123](_torch_compile|_bf16(_cpuoffload_(all|params))?)?\.json",
}
# Among the resolved keys: those of these names that the file uses, for messages
SPELLING = "spelling"
# Keys that a script or a library adds to change the schedule. TRL's `--config` is a file of more keys.
UNTRACED = (
    r"warm_?up|(?<!turn_)(?<!noise_)schedul|min_lr|lr_(min|end|decay)|cosine|cooldown|restart_steps|relora_steps"
    r"|^(config|lr|max_train_epochs)$"
)
# Keys that give a part of the model a peak of its own, or a multiple of `learning_rate`
MODULES = (
    "projector|vision|tower|vit|aligner|merger|resampler|embedding|encoder|decoder|unet|backbone|head"
    "|classifier|lora|loraplus"
)
MODULE_PEAK = rf"(\w+_)?({MODULES})_{RATE_WORD}(_ratio|_scale)?"
# Any other rate may be a group's peak, another optimizer's, or where the schedule starts or ends.
OTHER_RATES = rf"^(?!scale_lr$|{MODULE_PEAK}$)(.+_{RATE_WORD}(_ratio|_scale)?|lr_groups)$"
# Among the resolved keys: those of `MODULE_PEAK` that are set
GROUPS = "groups"
# argparse takes the start of a flag for the flag. A shorter start than this may well be a flag of its own.
MAX_LETTERS_LEFT_OUT, MIN_LETTERS = 3, 6


class Transformers(ConfigSystem):
    """`TrainingArguments` keys in YAML or JSON, or as flags. Versions 4 and 5 are both understood.

    The resolved keys have `deepspeed` if a DeepSpeed config's scheduler replaces the trainer's.
    """

    name = "transformers-config"
    title = "transformers"
    # Its JSON may have `train_batch_size`, as DeepSpeed's does.
    score = Score.CONFIG_KEYS + 1
    marks = (TYPE, KWARGS, "warmup_ratio", EPOCHS, "per_device_train_batch_size")
    # Many trainers have these, so they count only together with `learning_rate`.
    weak_marks = ("max_steps", "warmup_steps", "base_model", *ALIASES)
    defaults: Mapping[str, object] = {
        LR: AUTO,
        "max_steps": -1,
        EPOCHS: None,
        TYPE: AUTO,
        "warmup_steps": 0,
        "warmup_ratio": 0,
        KWARGS: {},
        "cosine_min_lr_ratio": None,
    }
    length_key, peak_key = "max_steps", LR

    def detect(self, source: Source) -> bool:
        if self._is_document(source):
            return True
        text = config_text(source)

        def has_flag(keys: tuple[str, ...]) -> bool:
            starts = [key[: len(key) - cut] for key in keys for cut in range(MAX_LETTERS_LEFT_OUT + 1)]
            # `HfArgumentParser` takes dashes as well as underscores.
            return shell.has_flag(text, [*starts, *(each.replace("_", "-") for each in starts)])

        return self._marked(has_flag) and not is_log(source)

    def _is_document(self, source: Source) -> bool:
        config = top_level(source, [*self.marks, LR])
        return self._marked(lambda keys: any(key in config for key in keys))

    def _marked(self, has_any: Callable[[tuple[str, ...]], bool]) -> bool:
        return has_any(self.marks) or (has_any((LR,)) and has_any(self.weak_marks))

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        known = [*self.defaults, *ALIASES, *DIFFUSERS_KWARGS]
        # A comment or a value in a YAML file may have flags too.
        if is_script := not self._is_document(source):
            flags, supplied = script_keys(source, supplied, LR)
            config = {_spelt_out(flag.replace("-", "_"), known): value for flag, value in flags.items()}
        else:
            config, supplied = document(source, supplied)
        refuse_untraced(config, known, UNTRACED, supplied)
        refuse_untraced(config, known, OTHER_RATES, supplied)
        modules = [key for key in config if re.fullmatch(MODULE_PEAK, key)]
        settings = supplied.known_settings([*known, *ALL_KWARGS, DEEPSPEED, *modules], config)
        groups = {key: value for key in modules if (value := scalar((config | settings)[key]))}
        stated = _stated(config) | _stated(settings)
        stated = {key: value for key, value in stated.items() if value is not None}
        if scalar((config | settings).get("scale_lr")) and LR not in settings:
            raise InputError(
                f"scale_lr multiplies its rate by the batch size. Give the product with --set {LR}=VALUE"
            )
        program = _program(config, shell.COMMENT.sub("", source.text) if is_script else None, known)
        if program is None and TYPE not in settings and not any(key in config for key in self.marks):
            stated.pop(TYPE, None)  # Many programs have an `lr_scheduler`, with curves of their own.

        keys: Keys = {**self.defaults, **PROGRAMS[program], **stated, EPOCHS: stated.get(EPOCHS)}
        if supplied.run_lr is not None and (LR not in stated or is_open(keys[LR])):
            keys[LR] = supplied.run_lr
        if "warmup_steps" not in stated and ("warmup_ratio" in stated or keys[TYPE] == "constant"):
            keys["warmup_steps"] = 0
        engine = _deepspeed_config(config | settings, source, program)
        is_replaced = bool(engine.get("scheduler"))
        if is_replaced and TYPE not in stated:
            keys[TYPE] = None
        if keys[TYPE] == AUTO and program is None:
            raise InputError(
                f"it does not show which program it is for, and sets no {TYPE}, whose default is linear in "
                "transformers, cosine in ms-swift and constant in LLaMA-Factory v1. If the program uses "
                f"transformers' schedulers, add --set {TYPE}=NAME. {PREVIEW}"
            )
        epochs = stated.get(EPOCHS, PROGRAMS[program].get(EPOCHS, AUTO))
        _fill_length(keys, epochs, supplied)
        refuse_open(keys | groups | {EPOCHS: None}, "max_steps")
        keys["max_steps"] = values.whole("max_steps", keys["max_steps"])
        keys[KWARGS] = _kwargs(keys[KWARGS]) | {x: settings[x] for x in ALL_KWARGS & settings.keys()}
        keys |= {GROUPS: groups} if groups else {}
        keys[SPELLING] = {key: name for name, key in ALIASES.items() if name in config}
        for name, (kind, key) in DIFFUSERS_KWARGS.items():
            if keys[TYPE] == kind and (value := scalar((config | settings).get(name))) is not None:
                keys[KWARGS] = {key: value} | keys[KWARGS]
        if program == "axolotl":
            keys |= _axolotl_warmup(keys, stated, config, epochs, supplied)
        elif program == "LLaMA-Factory" and keys[TYPE] == "warmup_stable_decay":
            rest = keys["max_steps"] - warmup_steps(keys)
            keys[KWARGS] = {"num_stable_steps": rest // 3, "num_decay_steps": rest - rest // 3} | keys[KWARGS]
        if is_replaced:
            keys[DEEPSPEED] = _filled_by_trainer(engine, keys)
        elif keys[TYPE] == "cosine" and (ratio := keys["cosine_min_lr_ratio"]):
            keys |= {TYPE: "cosine_with_min_lr", KWARGS: {"min_lr_rate": ratio}, "cosine_min_lr_ratio": None}
        notes = tuple(_notes(program, keys, stated))
        return Resolved(keys, notes=notes, steps_per_epoch=supplied.steps_per_epoch)

    def peak(self, keys: Keys) -> float | None:
        return deepspeed.DeepSpeed().peak(keys[DEEPSPEED]) if DEEPSPEED in keys else max(_peaks(keys))

    def warmup(self, keys: Keys) -> int | None:
        return deepspeed.DeepSpeed().warmup(keys[DEEPSPEED]) if DEEPSPEED in keys else None

    def rates(self, keys: Keys) -> list[Rate]:
        if DEEPSPEED in keys:
            return deepspeed.DeepSpeed().rates(keys[DEEPSPEED])
        if keys[TYPE] in UNTRACED_TYPES:
            raise SettingError({TYPE: keys[TYPE]}, "is not traced from a config. Name the run's log instead.")
        kind = values.choice(TYPE, keys[TYPE], TYPES)
        for key, value in keys[KWARGS].items():
            if key not in TYPES[kind] and not kind.startswith("constant"):
                advice = suggest(key, TYPES[kind])
                raise SettingError({f"{KWARGS}.{key}": value}, f"makes {kind} fail. {advice}")
        peak = values.positive("learning_rate", keys["learning_rate"])
        factor = _factor(kind, keys["max_steps"], warmup_steps(keys), peak, TYPES[kind] | keys[KWARGS])
        return [partial(_scaled, factor, each) for each in _peaks(keys)]

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        kind, kwargs, names = keys[TYPE], keys[KWARGS], keys.get(SPELLING, {})
        reasons = {"cosine_min_lr_ratio": f"it is only for cosine, and the type is {kind}"}
        if DEEPSPEED in keys:
            reason = f"the scheduler of its DeepSpeed config, {keys[DEEPSPEED]['type']}, replaces it"
            is_used = keys[DEEPSPEED].get("warmup_num_steps") == warmup_steps(keys)
            replaced = [TYPE, KWARGS, "cosine_min_lr_ratio"] + ["warmup_steps", "warmup_ratio"] * (
                not is_used
            )
            yield from (IgnoredSetting(names.get(x, x), keys[x], reason) for x in replaced if keys[x])
            yield from (IgnoredSetting(key, value, reason) for key, value in keys.get(GROUPS, {}).items())
            return
        if kind == "constant":
            reason = "the type constant has no warm-up. Use constant_with_warmup"
            reasons |= {"warmup_steps": reason, "warmup_ratio": reason}
        elif keys["warmup_steps"]:
            reasons["warmup_ratio"] = f"warmup_steps={keys['warmup_steps']} wins. Keep one of them"
        if kind.startswith("constant"):
            reasons[KWARGS] = f"{kind} takes none"
        if keys[EPOCHS] != PROGRAMS["transformers"][EPOCHS]:  # which a saved config lists
            reasons[EPOCHS] = f"max_steps={keys['max_steps']} wins. Keep one of them"
        yield from (IgnoredSetting(names.get(x, x), keys[x], why) for x, why in reasons.items() if keys[x])
        if kind == "cosine_with_restarts" and kwargs.get("num_cycles", 1) == 1:
            reason = f"with one cycle it never restarts, and is a plain cosine. Set num_cycles in {KWARGS}"
            yield IgnoredSetting(names.get(TYPE, TYPE), kind, reason)
        unused = {}
        if kwargs.get("decay_type", "cosine") != "cosine":
            unused["num_cycles"] = "it is only for decay_type=cosine"
        if not warmup_steps(keys):
            unused |= dict.fromkeys(("warmup_type", "warmup_lr_rate"), "there is no warm-up")
        for key, reason in unused.items():
            if key in TYPES[kind] and kwargs.get(key, TYPES[kind][key]) != TYPES[kind][key]:
                yield IgnoredSetting(f"{KWARGS}.{key}", kwargs[key], reason)


def _spelt_out(flag: str, known: list[str]) -> str:
    """The known flag that argparse would take this one for, or else the flag itself."""
    longer = [key for key in known if key.startswith(flag)]
    if flag in known or not longer or len(flag) < MIN_LETTERS:
        return flag
    if len(longer) > 1 or len(longer[0]) - len(flag) > MAX_LETTERS_LEFT_OUT:
        raise InputError(
            f"its --{flag} may be a flag of the program's own, or short for --{' or --'.join(longer)}. "
            f"Spell it out, if it means that. {PREVIEW}"
        )
    return longer[0]


def _stated(config: Keys) -> Keys:
    """The keys that the rates depend on, under transformers' names. Null stands for a key that is not set."""
    stated: Keys = {}
    for name, given in config.items():
        if (key := ALIASES.get(name, name)) in Transformers.defaults:
            value = scalar(given)
            if isinstance(value, dict) and key != KWARGS:
                raise SettingError({name: "..."}, f"is a mapping, which lrexp cannot trace. {PREVIEW}.")
            if value is not None and stated.get(key) not in (None, value):
                raise SettingError(
                    {name: value}, f"contradicts its other {key}, {stated[key]}. Keep one of them."
                )
            stated[key] = stated.get(key) if value is None else value
    return stated


def _program(config: Keys, script: str | None, known: list[str]) -> str | None:
    """The one of `PROGRAMS` that a config shows itself to be for. `script` is its text, if it is a script."""

    def has(*keys: str) -> bool:
        return any(key in config for key in keys)

    def runs(command: str) -> bool:
        return script is not None and re.search(rf"(?<![\w-])(?:{command})(?![\w-])", script) is not None

    if has("lr_warmup_steps", "pretrained_model_name_or_path"):
        return "diffusers"
    if has("sft_type", "model_id_or_path"):
        return "ms-swift 2"
    if runs(r"swift\s+(?:sft|pt|rlhf)|swift/cli/\w+\.py") or (
        has("model") and has("train_type", "tuner_type")
    ):
        return "ms-swift"
    if has("train_dataset") and has(
        "model_class", "dist_config", "kernel_config", "peft_config", "sample_backend"
    ):
        return "LLaMA-Factory v1"
    if has("finetuning_type"):
        return "LLaMA-Factory"
    if script is None and has("base_model") and not has("model_name_or_path"):
        return "axolotl"
    has_trainer = script is None or has("do_train", "save_strategy", "eval_strategy", "evaluation_strategy")
    if runs(r"trl\s+[a-z]+") or (has("model_name_or_path") and has_trainer):
        return "transformers or TRL"
    # Any other program has keys of its own, for its model and its data.
    others = [key for key in config if key not in known]
    is_bare = not others or (
        has(*Transformers.marks, "train_batch_size") and all(map(TRAINER_KEYS.fullmatch, others))
    )
    return "transformers" if script is None and is_bare else None


def _fill_length(keys: Keys, epochs: object, supplied: Supplied) -> None:
    """Sets `max_steps`. The epochs stay among the keys only if the file's own `max_steps` overrules them."""
    if supplied.steps is None and keys["max_steps"] not in (-1, 0):
        if supplied.run_steps and is_open(keys["max_steps"]):
            keys["max_steps"] = supplied.run_steps
        return
    keys[EPOCHS] = None
    if supplied.steps is None and supplied.steps_per_epoch is not None:
        keys["max_steps"] = _steps_in(epochs, supplied.steps_per_epoch)
    elif (steps := supplied.steps or supplied.run_steps) is not None:
        keys["max_steps"] = steps
    else:
        raise InputError(
            "it gives the run's length in epochs, and not the size of the data. "
            "Add --steps N, or --set steps_per_epoch=N, counted in optimizer updates"
        )


def _steps_in(epochs: object, per_epoch: int) -> int:
    refuse_open({EPOCHS: epochs}, "")
    return math.ceil(values.positive(EPOCHS, epochs) * per_epoch)


def _kwargs(given: object) -> Keys:
    """`lr_scheduler_kwargs`, which a flag gives as JSON."""
    kwargs = parsed(given, is_json=True) if isinstance(given, str) and given.startswith("{") else given
    if not isinstance(kwargs, dict):
        raise SettingError({KWARGS: given}, 'is not a mapping. Write it as {"num_cycles": 3}.')
    return {key: scalar(value) for key, value in kwargs.items() if scalar(value) is not None}


def _axolotl_warmup(keys: Keys, stated: Keys, config: Keys, epochs: object, supplied: Supplied) -> Keys:
    """The warm-up that axolotl hands on: it has a default, rounds a share down, and turns 1 step into 2."""
    if keys[TYPE] == "constant":  # Only what the file sets can be reported as ignored.
        return {}
    if "warmup_steps" in stated:
        given = stated["warmup_steps"]
        return {"warmup_steps": 2 if given == 1 else given} | ({} if given else {"warmup_ratio": 0})
    ratio = values.fraction("warmup_ratio", stated.get("warmup_ratio", 0.03))
    steps, method, handed = keys["max_steps"], scalar(config.get("rl")), {}
    if method in ("grpo", "ebft"):  # It leaves the share to transformers.
        return {"warmup_ratio": ratio}
    is_streamed = any(scalar(config.get(key)) for key in ("pretraining_dataset", "streaming"))
    if supplied.steps is None and stated.get("max_steps", 0) == steps and ratio and not is_streamed:
        if (per_epoch := supplied.steps_per_epoch or supplied.run_steps_per_epoch) is None:
            raise InputError(
                "axolotl takes its warm-up as a share of max_steps or of the epochs' steps, whichever are "
                "fewer. Add --set steps_per_epoch=N, counted in optimizer updates"
            )
        steps = _steps_in(epochs, per_epoch) if method else min(steps, _steps_in(epochs, per_epoch))
        handed = {EPOCHS: None}
    warmup = int(ratio * steps) if "warmup_ratio" in stated else min(int(ratio * steps), 100)
    return {**handed, "warmup_steps": 2 if warmup == 1 else warmup, "warmup_ratio": 0}


def _notes(program: str | None, keys: Keys, stated: Keys) -> Iterator[str]:
    if DEEPSPEED in keys:
        yield f"Its scheduler is that of its DeepSpeed config, {keys[DEEPSPEED]['type']}."
    for key in (LR, TYPE):
        if key not in stated and keys[key] is not None:
            whose = f"the default of {program}" if keys[key] == PROGRAMS[program].get(key) else "the run's"
            yield f"It sets no {key}, so {keys[key]} stands in for it, {whose}."
    if GROUPS in keys and DEEPSPEED not in keys:
        named = (f"{rate_column(group)} has {key}" for group, key in enumerate([LR, *keys[GROUPS]]))
        yield f"Of its parameter groups, {', '.join(named)}."


def _peaks(keys: Keys) -> list[float]:
    """The peak of each parameter group."""
    lr = values.positive(LR, keys[LR])
    others = keys.get(GROUPS, {}).items()
    return [lr, *(values.positive(k, x) * (lr if k.endswith(("_ratio", "_scale")) else 1) for k, x in others)]


def _scaled(factor: Rate, peak: float, step: int) -> float:
    return peak * factor(step)


def _deepspeed_config(config: Keys, source: Source, program: str | None) -> Keys:
    """The DeepSpeed config that is named or written out. Empty if none could have a scheduler."""
    given = (scalar(config.get(key)) for key in (DEEPSPEED, "deepspeed_config", "deepspeed_config_file"))
    named = next((each for each in given if each and each is not True), None)
    if named is None and DEEPSPEED not in config and (launcher := _found(config.get("config_file"), source)):
        with reading(launcher):  # accelerate's
            engine = parsed(read_text(launcher), is_json=False).get("deepspeed_config")
        named = scalar(engine.get("deepspeed_config_file")) if isinstance(engine, dict) else None
    if not isinstance(named, str) or program == "diffusers":
        return named if isinstance(named, dict) else {}
    if (found := _found(named, source)) is not None:
        with reading(found):
            return parsed(read_text(found), is_json=True)
    is_written_out = '"zero_optimization"' in source.text and '"scheduler"' not in source.text
    if is_written_out or re.fullmatch(SHIPPED.get(program or "", ""), named):
        return {}
    lost = "is left open" if is_open(named) else f"{named} is not found"
    raise InputError(
        f"its DeepSpeed config {lost}, and a scheduler block there would replace {TYPE}. "
        f"Name that file with --set {DEEPSPEED}=PATH"
    )


def _found(named: object, source: Source) -> Path | None:
    """The file that a config names, relative to its own folder, to one above it, or to the current one."""
    if not isinstance(named, str):
        return None
    # A variable at the start most often stands for one of those folders.
    named = re.sub(r"^\$\{\w+\}/", "", named)
    places = (folder / named for folder in (*source.path.resolve().parents, Path()))
    # os.path, because it does not raise on a name that no file could have
    return next(filter(os.path.isfile, places), None)


def _filled_by_trainer(engine: Keys, keys: Keys) -> Keys:
    """The keys of a DeepSpeed config's scheduler, with each "auto" filled in as the `Trainer` does it."""
    block, lr = engine["scheduler"], values.positive(LR, keys[LR])
    stated = deepspeed.params(block)
    own = {
        "warmup_max_lr": lr,
        "total_num_steps": keys["max_steps"],
        "warmup_num_steps": max(warmup_steps(keys), 1),
    }
    compared = stated | {"lr": deepspeed.params(engine.get("optimizer")).get("lr", AUTO)}
    for key, value in (own | {"lr": lr}).items():
        if compared.get(key, AUTO) not in (AUTO, value):
            problem = (
                f'in its DeepSpeed config is not the Trainer\'s {value}, which stops the run. Make it "auto".'
            )
            raise SettingError({key: compared[key]}, problem)
    filled = (
        {**block, "params": stated | {key: own[key] for key in own if key in stated}} if stated else block
    )
    joined = {"scheduler": filled, "optimizer": {"params": {"lr": lr}}}
    return deepspeed.scheduler_keys(joined, Supplied(steps=keys["max_steps"]))


def warmup_steps(keys: Keys) -> int:
    """The steps of the warm-up. A `warmup_steps` below 1 is a share of the run, and is rounded up."""
    given = values.non_negative("warmup_steps", keys["warmup_steps"])
    share = given or values.fraction("warmup_ratio", keys["warmup_ratio"])
    return int(given) if given >= 1 else math.ceil(keys["max_steps"] * share)


def _factor(kind: str, steps: int, warmup: int, peak: float, kwargs: Keys) -> Rate:
    """A type's formula, as a share of the peak."""
    span = max(1, steps - warmup)

    def number(key: str, check: Callable[[str, object], float] = values.non_negative) -> float:
        return check(f"{KWARGS}.{key}", kwargs[key])

    def warmed(decay: Callable[[float], float]) -> Rate:
        return lambda step: step / warmup if step < warmup else max(0.0, decay((step - warmup) / span))

    if kind.startswith("constant"):
        return (lambda step: 1.0) if kind == "constant" else warmed(lambda x: 1.0)
    if kind == "linear":
        return warmed(shapes.linear)
    if kind == "polynomial":
        end, power = number("lr_end") / peak, number("power")
        if end >= 1:
            raise SettingError({f"{KWARGS}.lr_end": kwargs["lr_end"]}, "is not below the peak. Lower it.")
        return warmed(lambda x: end + (1 - end) * max(1 - x, 0) ** power)
    if kind == "inverse_sqrt":
        scale = warmup or 10_000 if kwargs["timescale"] is None else number("timescale", values.positive)
        return warmed(lambda x: math.sqrt(scale / (x * span + scale)))
    cycles = number("num_cycles")
    if kind == "cosine_with_restarts":
        return warmed(lambda x: shapes.cosine(cycles * x % 1))
    if kind == "warmup_stable_decay":
        return _warmup_stable_decay(steps, warmup, cycles, kwargs)
    floor = 0.0
    if kind != "cosine":
        floors = {f"{KWARGS}.{key}": kwargs[key] for key in ("min_lr", "min_lr_rate")}
        if sum(value is not None for value in floors.values()) != 1:
            raise SettingError(floors, f"make {kind} fail. Set exactly one of them.")
        floor = number("min_lr_rate") if kwargs["min_lr"] is None else number("min_lr") / peak
    cosine = warmed(lambda x: floor + (1 - floor) * shapes.cosine(2 * cycles * x))
    if kind != "cosine_warmup_with_min_lr":
        return cosine
    # This type runs one step ahead.
    start = None if kwargs["warmup_lr_rate"] is None else number("warmup_lr_rate")
    return lambda step: (
        cosine(step + 1)
        if start is None or step >= warmup
        else start + (1 - start) * step / max(1, warmup - 1)
    )


def _warmup_stable_decay(steps: int, warmup: int, cycles: float, kwargs: Keys) -> Rate:
    """That type's formula. Its warm-up starts from the floor."""
    decay = values.non_negative(f"{KWARGS}.num_decay_steps", kwargs["num_decay_steps"])
    stable = kwargs["num_stable_steps"]
    start = steps - decay if stable is None else warmup + values.non_negative("num_stable_steps", stable)
    floor = values.non_negative(f"{KWARGS}.min_lr_ratio", kwargs["min_lr_ratio"])
    rise, fall = (
        WSD_SHAPES[values.choice(f"{KWARGS}.{key}", kwargs[key], WSD_SHAPES)]
        for key in ("warmup_type", "decay_type")
    )
    waves = 2 * cycles if fall is shapes.cosine else 1

    def height(step: int) -> float:
        if step < warmup:
            return rise(1 - step / warmup)
        if step < start:
            return 1.0
        return fall(waves * (step - start) / max(1, decay)) if step < start + decay else 0.0

    return lambda step: floor + (1 - floor) * height(step)
