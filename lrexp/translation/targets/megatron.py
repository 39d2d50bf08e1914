"""The flags of Megatron-LM."""

from lrexp.readers.configs import Keys
from lrexp.readers.configs.megatron import SHAPES, STYLE, STYLES, WSD_SHAPES, Megatron
from lrexp.translation.features import Features
from lrexp.translation.targets import KeyForm, Target


class MegatronTarget(Target):
    """Flags, in iterations."""

    name = "megatron"
    system = Megatron()

    def forms(self, features: Features) -> list[KeyForm]:
        def form(style: str, wsd_style: str | None = None) -> KeyForm:
            def keys(f: Features) -> Keys:
                flags: Keys = {**Megatron.defaults, "train-iters": f.steps, "lr": f.peak, STYLE: style}
                if f.warmup:
                    flags |= {"lr-warmup-iters": f.warmup, "lr-warmup-init": f.start}
                if style != "constant":
                    flags |= {"min-lr": f.floor, "lr-decay-iters": None if f.end == f.steps else f.end}
                if wsd_style:
                    flags |= {"lr-wsd-decay-iters": f.end - f.decay_from, "lr-wsd-decay-style": wsd_style}
                return flags

            shape = SHAPES[style]
            return KeyForm(keys, (shape, wsd_style) if wsd_style in ("linear", "cosine") else (shape,))

        return [*map(form, STYLES[:-1]), *(form("WSD", shape) for shape in WSD_SHAPES)]

    def config(self, keys: Keys) -> Keys:
        # Those too, because pasting must replace what a script has
        always = (STYLE, "min-lr") + (("lr-wsd-decay-style",) if keys[STYLE] == "WSD" else ())
        return {key: value for key, value in keys.items() if value != Megatron.defaults[key] or key in always}

    def text(self, config: Keys) -> str:
        words = {flag: " ".join(map(str, x)) if isinstance(x, list) else x for flag, x in config.items()}
        return " \\\n".join(f"--{flag} {value}" for flag, value in words.items()) + "\n"
