"""The `TrainingArguments` of transformers."""

from lrexp.readers.configs import Keys
from lrexp.readers.configs.transformers import KWARGS, TYPE, TYPES, WSD_SHAPES, Transformers, warmup_steps
from lrexp.trace import TracedConfig
from lrexp.translation.features import Features
from lrexp.translation.targets import KeyForm, Target


class TransformersTarget(Target):
    """YAML with the warm-up in steps, which versions 4 and 5 both take."""

    name = "transformers"
    system = Transformers()

    def forms(self, features: Features) -> list[KeyForm]:
        def wsd(decay: str, warmup: str) -> KeyForm:
            def keys(f: Features) -> Keys:
                return _keys(
                    f,
                    "warmup_stable_decay",
                    num_decay_steps=f.end - f.decay_from,
                    num_stable_steps=None if f.end == f.steps else f.decay_from - f.warmup,
                    decay_type=decay,
                    warmup_type=warmup,
                    min_lr_ratio=f.floor_ratio,
                )

            # Only this type has a decay that ends before the run does.
            early = (decay,) if features.end < features.steps - 1 else ()
            return KeyForm(keys, ("wsd", *early) if warmup == "linear" else ("wsd", "onecycle"))

        def ahead(f: Features, num_cycles: float) -> Keys:
            """The only type that warms up from above 0. It reaches the peak on the warm-up's last step."""
            kwargs = {"min_lr": f.floor, "warmup_lr_rate": f.start_ratio, "num_cycles": num_cycles}
            return _keys(f, "cosine_warmup_with_min_lr", **kwargs) | {"warmup_steps": f.warmup + 1}

        def root(f: Features) -> Keys:
            return _keys(f, "inverse_sqrt", timescale=None if f.timescale == f.warmup else f.timescale)

        # These two end at 0.
        linear, cosine = ((), ()) if features.floor else (("linear",), ("cosine",))
        return [
            KeyForm(lambda f: _keys(f, "constant_with_warmup" if f.warmup else "constant"), ("constant",)),
            KeyForm(lambda f: _keys(f, "linear"), linear),
            KeyForm(lambda f: _keys(f, "cosine"), cosine),
            KeyForm(lambda f: _keys(f, "cosine_with_min_lr", min_lr=f.floor), ("cosine",)),
            KeyForm(
                lambda f: _keys(f, "polynomial", lr_end=f.floor, power=f.power), ("linear", "polynomial")
            ),
            KeyForm(root, ("inverse_sqrt",)),
            KeyForm(lambda f: _keys(f, "cosine_with_restarts", num_cycles=f.cycles), ("restarts",)),
            *(wsd(decay, warmup) for warmup in ("linear", "cosine") for decay in WSD_SHAPES),
            KeyForm(lambda f: _keys(f, "cosine_with_min_lr", min_lr=f.floor, num_cycles=f.half_waves / 2)),
            KeyForm(lambda f: ahead(f, 0.5), ("cosine",)),
            # Its decay is a step shorter than the rest of the run, for which the cycles make up.
            KeyForm(lambda f: ahead(f, 0.5 - 0.5 / max(1, f.steps - f.warmup)), ("cosine",)),
        ]

    def can_write(self, config: TracedConfig) -> bool:
        return super().can_write(config) and "deepspeed" not in (config.keys or {})

    def config(self, keys: Keys) -> Keys:
        config = {key: keys[key] for key in ("learning_rate", "max_steps", TYPE)}
        return (
            config | {"warmup_steps": warmup_steps(keys)} | ({KWARGS: keys[KWARGS]} if keys[KWARGS] else {})
        )


def _keys(f: Features, kind: str, **kwargs: object) -> Keys:
    kwargs = {key: value for key, value in kwargs.items() if value != TYPES[kind][key]}
    stated = {"learning_rate": f.peak, "max_steps": f.steps, "warmup_steps": f.warmup}
    return {**Transformers.defaults, **stated, TYPE: kind, KWARGS: kwargs}
