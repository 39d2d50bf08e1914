"""Hydra's schemas (structured configs) of the run and of each built-in option. No torch."""

from collections.abc import Sequence
from dataclasses import Field, asdict, dataclass, field, fields, make_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from lrexp.config.hydra_internals import register_resolver, store_option
from lrexp.config.search_path import config_folder
from lrexp.curves.durations import Duration
from lrexp.curves.keys import description, key
from lrexp.curves.registry import SCHEDULES
from lrexp.training.config import RunConfig

# The config groups whose option has a `_target_` that a job calls
BUILT_GROUPS = ("schedule", "task", "optimizer")


@dataclass
class ScheduleConfig:
    """The keys that every schedule's schema has, besides its own."""

    _target_: str = MISSING
    _partial_: bool = False
    total_steps: int | None = key(None, "the run's length in updates; lrexp.run sets it")
    steps_per_epoch: int | None = key(None, "the updates in an epoch; lrexp.run sets it")


@dataclass
class CustomConfig(ScheduleConfig):
    """Any other scheduler whose step() takes no argument."""

    _target_: str = "lrexp.config.custom.build"
    _recursive_: bool = False
    scheduler: Any = key(None, "a node with the scheduler's _target_ and its arguments")
    step_every: str = key("step", "step or epoch: how often the scheduler is stepped")
    warmup: Duration | None = key(None, "the length of a warm-up, after which the scheduler makes its step 0")
    start_factor: float | None = key(None, "where the warm-up starts; by default 0.1 of the scheduler's rate")
    tokens_per_step: int | float | None = key(None, "the tokens in an update, for durations such as 500Mtok")


@dataclass
class OwnScheduleConfig:
    """The rates of your own trainer or program, scaled to lr. It is their default."""

    _target_: str = "lrexp.tasks.own_optimizer.OwnSchedule"
    name: str | None = key(None, "what the trainer's scheduler is; lrexp.run sets it")
    tokens_per_step: int | float | None = key(None, "the tokens in an update, for durations such as 500Mtok")


@dataclass
class OptimizerConfig:
    """The keys that torch's AdamW and SGD share."""

    _target_: str = MISSING
    maximize: bool = key(False, "maximize the loss instead of minimizing it")
    foreach: bool | None = key(None, "use torch's foreach implementation")
    fused: bool | None = key(None, "use torch's fused implementation; by default AdamW does, and SGD never")


@dataclass
class AdamWConfig(OptimizerConfig):
    """torch's AdamW, with torch's defaults."""

    _target_: str = "torch.optim.AdamW"
    betas: list[float] = key([0.9, 0.999], "the decay rates of the gradient's mean and of its square's")
    eps: float = key(1e-8, "added to the denominator")
    weight_decay: float = key(0.01, "decoupled weight decay")
    amsgrad: bool = key(False, "use the AMSGrad variant")


@dataclass
class SGDConfig(OptimizerConfig):
    """torch's SGD, with a momentum of 0.9."""

    _target_: str = "torch.optim.SGD"
    momentum: float = key(0.9, "the momentum factor")
    dampening: float = key(0.0, "the dampening of the momentum")
    weight_decay: float = key(0.0, "the L2 penalty")
    nesterov: bool = key(False, "use Nesterov momentum")


@dataclass
class MuonConfig:
    """torch's Muon for the hidden matrices, and AdamW for the other weights, at one rate."""

    _target_: str = "lrexp.training.muon.MuonWithAdamW"
    weight_decay: float = key(0.01, "decoupled weight decay, for both")
    momentum: float = key(0.95, "Muon's momentum")
    nesterov: bool = key(True, "use Nesterov momentum in Muon")
    ns_steps: int = key(5, "the Newton-Schulz iterations that orthogonalize an update")
    adjust_lr_fn: str = key("match_rms_adamw", "sizes Muon's updates like AdamW's; or original")
    adamw_betas: list[float] = key([0.9, 0.999], "AdamW's betas")
    adamw_eps: float = key(1e-8, "AdamW's eps")
    adamw_for: list[str] = key([], "further layers or weights for AdamW, by name; * matches anything")


@dataclass
class AdafactorConfig:
    """torch's Adafactor, with torch's defaults. Its lr is a share of each weight's size."""

    _target_: str = "torch.optim.Adafactor"
    beta2_decay: float = key(-0.8, "the decay rate of the squared gradient's mean is 1 - step ** this")
    eps: list[float | None] = key([None, 1e-3], "the least denominator, and the least size of a weight")
    d: float = key(1.0, "clip the update to this root mean square")
    weight_decay: float = key(0.0, "decoupled weight decay")


@dataclass
class ScheduleFreeConfig:
    """Schedule-free AdamW, for schedule=constant. Needs lrexp[schedulefree]."""

    _target_: str = "schedulefree.AdamWScheduleFree"
    betas: list[float] = key([0.9, 0.999], "the average's share in the training weights, and AdamW's beta2")
    eps: float = key(1e-8, "added to the denominator")
    weight_decay: float = key(0.01, "decoupled weight decay")
    r: float = key(0.0, "an update's weight in the average grows as its step to this power")
    weight_lr_power: float = key(2.0, "and as the highest rate so far to this power")


@dataclass
class OwnOptimizerConfig:
    """The optimizer of Task.from_trainer or Task.from_lightning, and their default. null keeps its value."""

    _target_: str = "lrexp.tasks.own_optimizer.own_optimizer"
    name: str | None = key(None, "the optimizer's class; lrexp.run sets it")
    weight_decay: float | None = key(None, "for the groups with the highest weight decay")
    betas: list[float] | None = key(None, "for the groups that have none of their own")
    eps: Any = key(None, "likewise")
    momentum: float | None = key(None, "likewise")


@dataclass
class DigitsConfig:
    """A 64-64-64-10 ReLU network on the UCI handwritten digits."""

    _target_: str = "lrexp.tasks.digits.digits"


@dataclass
class FunctionConfig:
    """The Task that a function of yours returns. Name it in task._target_."""

    _target_: str | None = None


@dataclass
class TextConfig:
    """A character-level GPT."""

    _target_: str = "lrexp.tasks.text.text"
    path: str | None = key(None, "a text file of up to 256 MiB; by default seven plays by Shakespeare")
    encoding: str | None = key(None, "the file's encoding, such as cp1252; by default UTF-8, -16 or -32")
    width: int = key(64, "the size of an embedding")
    depth: int = key(2, "the number of transformer blocks")
    heads: int = key(4, "the number of attention heads, which must divide width")
    context: int = key(32, "the characters in a sequence")


@dataclass
class HuggingFaceConfig:
    """A Hugging Face model, fine-tuned on a file as a classifier or as a causal language model."""

    _target_: str = "lrexp.tasks.huggingface.fine_tune"
    model: str | None = key(None, "a model's name on the Hub, or its folder")
    data: str | None = key(None, "a CSV, TSV, JSON, JSON Lines, Parquet or text file")
    val_data: str | None = key(None, "a file to validate on; by default a tenth of data, up to 1,000 rows")
    encoding: str | None = key(None, "the files' encoding, such as cp1252; by default UTF-8, -16 or -32")
    text_column: str = key("text", "the column of texts")
    label_column: str | None = key("label", "the column of classes; null trains a language model")
    max_length: int = key(128, "the most tokens in a sequence")
    lora: int | None = key(None, "the rank of LoRA adapters; by default all weights are trained")
    lora_alpha: float = key(8.0, "scales the adapters' output by lora_alpha / lora")
    lora_targets: Any = key(None, "the layers to adapt, as peft's target_modules; by default the attention's")


# For a default that depends on another key, as conf/task/hf.yaml's lr does. Registered on import, because a
# launcher's worker processes resolve it too.
register_resolver("lrexp.if", lambda given, then, other: then if given else other)

# The options of the groups other than `schedule`
GROUP_SCHEMAS: dict[tuple[str, str], type] = {
    ("task", "digits"): DigitsConfig,
    ("task", "text"): TextConfig,
    ("task", "function"): FunctionConfig,
    ("task", "hf"): HuggingFaceConfig,
    ("optimizer", "adamw"): AdamWConfig,
    ("optimizer", "sgd"): SGDConfig,
    ("optimizer", "muon"): MuonConfig,
    ("optimizer", "adafactor"): AdafactorConfig,
    ("optimizer", "schedulefree"): ScheduleFreeConfig,
    ("optimizer", "own"): OwnOptimizerConfig,
}


@cache
def schedule_schemas() -> dict[str, type]:
    """Each schedule option's schema, by name. Cached, because Hydra takes two classes for two schemas."""
    schemas: dict[str, type] = {"custom": CustomConfig, "own": OwnScheduleConfig}
    for name, schedule in SCHEDULES.items():
        keys = [
            ("_target_", str, field(default=schedule.target)),
            ("check_pace", bool, key(True, "warn if it is not stepped once after each update")),
        ]
        schemas[name] = make_dataclass(
            f"{schedule.__name__}Config",
            keys,
            bases=(schedule, ScheduleConfig),
            namespace={"__doc__": schedule.__doc__},
        )
    return schemas


# A user's own config.yaml (`--config-path`) sets these keys itself, perhaps to `???`, so the schema has no
# value for them. Keys that were added since it was written get their defaults from the schema.
_SET_BY_CONFIG = {
    "lr", "epochs", "steps", "batch_size", "seed", "device", "baselines", "dry_run", "steps_per_epoch",
    "accumulate", "precision", "clip_norm", "checkpoint_every", "stop_after", "resume", "eval_every",
    "tensorboard", "metric", "metric_mode",
}  # fmt: skip


@cache
def run_schema() -> type:
    """The schema of the whole config: the groups, and then the keys of `RunConfig`."""
    declared = [(group, Any, MISSING) for group in BUILT_GROUPS]
    for each in fields(RunConfig):
        default = MISSING if each.name in _SET_BY_CONFIG else each.default
        declared.append((each.name, _hydra_type(each), key(default, description(each))))
    return make_dataclass("RunConfig", declared)


# The keys of `RunConfig` that a program's job has too, each with its meaning there if that is another
PROGRAM_KEYS = {
    "lr": "the highest group's peak; by default the program's own. In a sweep, auto searches for the best",
    "steps": "the schedule's length in updates; by default those that the program makes",
    "steps_per_epoch": "the program's updates in an epoch, for durations such as 2ep",
    "seed": "what {seed} stands for",
    "device": "cpu hides the GPUs from the program",
    "baselines": "what to compare the rates with; auto is the program as it is",
    "resume": "the folder of a run or a sweep, whose finished jobs are kept",
    "metric": "the name of a number that the program prints, or logs under {dir}, which ranks a sweep",
    "metric_mode": None,
    "trials": None,
    "parallel": "the jobs that run at once; by default as the GPUs allow, if the command has {dir}",
    "gpus_per_job": None,
}


@cache
def program_schema() -> type:
    """The schema of the whole config of a program's job. `+name=value` adds a placeholder to it."""
    of_run = {each.name: each for each in fields(RunConfig)}
    declared: list[Any] = [
        ("schedule", Any, MISSING),
        ("lr", float | None, key(None, str(PROGRAM_KEYS["lr"]))),
    ]
    for name, meaning in list(PROGRAM_KEYS.items())[1:]:
        each = of_run[name]
        declared.append((name, _hydra_type(each), key(each.default, meaning or description(each))))
    return make_dataclass("ProgramConfig", declared)


def _hydra_type(declared: "Field[Any]") -> Any:
    """The type that Hydra lets through to `RunConfig`'s own checks."""
    if declared.name == "baselines":
        return Any  # OmegaConf has no union of text and a list
    # Hydra reads a count such as 1e3 as a float. A seed is no count.
    if declared.name != "seed" and declared.type in (int, int | None):
        return int | float if declared.type is int else int | float | None
    return declared.type


def store_schemas(config_dirs: Sequence[str]) -> None:
    """Stores the schemas under `lrexp/`, for the files in conf/ to list. `config_dirs` are the user's."""
    store = ConfigStore.instance()
    schedules = {("schedule", name): schema for name, schema in schedule_schemas().items()}
    if "lrexp" not in store.list(""):  # which takes as long as composing a config
        store.store(group="lrexp", name="run", node=run_schema(), package="_global_")
        store.store(group="lrexp", name="program", node=program_schema(), package="_global_")
        store.store(group="lrexp", name="run_defaults", node=asdict(RunConfig()), package="_global_")
        for (group, name), schema in (GROUP_SCHEMAS | schedules).items():
            store.store(group=f"lrexp/{group}", name=name, node=schema)
    for (group, name), schema in (GROUP_SCHEMAS | schedules).items():
        # An option without a file of its own is its schema.
        if not any(
            Path(folder, group, f"{name}.yaml").is_file() for folder in (str(config_folder()), *config_dirs)
        ):
            store_option(group, name, schema)
