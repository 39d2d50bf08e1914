"""The `optimizer` and `scheduler` blocks of a DeepSpeed config."""

import json
from functools import partial

from lrexp.curves import deepspeed, values
from lrexp.readers.configs import Keys, scalar
from lrexp.readers.configs.deepspeed import DEFAULTS, PEAKS, DeepSpeed, each_group
from lrexp.trace import TracedConfig
from lrexp.translation.features import Features, tidy
from lrexp.translation.targets import KeyForm, Target

SHAPES = {"WarmupLR": "constant", "WarmupCosineLR": "cosine", "WarmupDecayLR": "linear"}


class DeepSpeedTarget(Target):
    """JSON with one of DeepSpeed's own schedulers."""

    name = "deepspeed"
    system = DeepSpeed()
    holds_length = False

    def forms(self, features: Features) -> list[KeyForm]:
        def warmed(kind: str, ramp: str, early: bool, f: Features) -> Keys:
            keys: Keys = {"type": kind, "total_num_steps": f.end if early else f.steps}
            start = f.start if f.warmup else f.peak
            if kind == "WarmupCosineLR":
                keys |= {
                    "lr": f.peak,
                    "warmup_min_ratio": tidy(start / f.peak),
                    "cos_min_ratio": f.floor_ratio,
                }
            else:  # WarmupDecayLR ends where it starts.
                keys |= {"warmup_min_lr": start if kind == "WarmupLR" else f.floor, "warmup_max_lr": f.peak}
            if kind == "WarmupLR":
                del keys["total_num_steps"]
            # Its counter runs one step late, which the logarithm makes up for.
            steps = max(f.warmup - (ramp == "linear"), deepspeed.SHORTEST_WARMUP)
            return keys | {"warmup_num_steps": steps, "warmup_type": ramp}

        def usual(early: bool) -> list[KeyForm]:
            kinds = [kind for kind in SHAPES if kind != "WarmupLR" or not early]
            ramps = ("linear", "log")
            return [KeyForm(partial(warmed, x, ramp, early), (SHAPES[x],)) for ramp in ramps for x in kinds]

        def cycle(f: Features) -> Keys:
            legs = {"cycle_first_step_size": f.warmup, "cycle_second_step_size": f.end - f.warmup}
            rates = {"cycle_min_lr": f.floor, "cycle_max_lr": f.peak}
            return {"type": "OneCycle", **DEFAULTS["OneCycle"], **rates, **legs}

        def range_test(f: Features) -> Keys:
            growth = tidy(f.peak / values.positive("lr_range_test_min_lr", f.start) - 1)
            rise = {"lr_range_test_step_size": f.steps - 1, "lr_range_test_step_rate": growth}
            return {"type": "LRRangeTest", **DEFAULTS["LRRangeTest"], "lr_range_test_min_lr": f.start, **rise}

        early = usual(early=True) if features.end < features.steps else []
        return [*usual(early=False), KeyForm(cycle, ("onecycle", "linear")), KeyForm(range_test), *early]

    def can_write(self, config: TracedConfig) -> bool:
        return super().can_write(config) and (config.keys or {}).get("type") in DEFAULTS

    def config(self, keys: Keys) -> Keys:
        kind = keys["type"]
        # The warm-up's keys even at their defaults, so that the block shows them
        params = {
            key: scalar(str(keys[key])) if key == "total_num_steps" else keys[key]
            for key, default in DEFAULTS[kind].items()
            if keys[key] != default or kind.startswith("Warmup")
        }
        # OneCycle would also overwrite the optimizer's betas.
        params |= {"cycle_momentum": False} if kind == "OneCycle" else {}
        lr = max(x[PEAKS.get(kind, "warmup_max_lr") or "lr_range_test_min_lr"] for x in each_group(keys))
        return {
            "optimizer": {"type": "AdamW", "params": {"lr": lr}},
            "scheduler": {"type": kind, "params": params},
        }

    def text(self, config: Keys) -> str:
        return json.dumps(config, indent=2) + "\n"

    def usage(self, keys: Keys) -> list[str]:
        return ["Keep your own optimizer's type and its other params: only its lr belongs to the schedule."]
