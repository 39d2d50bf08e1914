"""MaxText looks for a `base_config` beside the config, and then in its `configs` folder."""

import re

import pytest

from lrexp.errors import InputError
from lrexp.readers.sources import load, read

RIGHT = "steps: 100\nlearning_rate: 2.0e-4\n"
WRONG = "steps: 100\nlearning_rate: 1\n"
CHILD = "base_config: base.yml\n"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Writes files under the working directory, and returns the first one's name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAXTEXT_CONFIGS_DIR", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return next(iter(files))

    return write


LAYOUTS = {
    "one folder up": {"configs/gpu/a.yml": CHILD, "configs/base.yml": RIGHT},
    "three folders up": {"configs/tpu/v6e/inference/a.yml": CHILD, "configs/base.yml": RIGHT},
    "beside it first": {"configs/gpu/a.yml": CHILD, "configs/gpu/base.yml": RIGHT, "configs/base.yml": WRONG},
    "configs before a folder in between": {
        "configs/gpu/models/a.yml": CHILD,
        "configs/gpu/base.yml": WRONG,
        "configs/base.yml": RIGHT,
    },
    "a chain of paths from configs": {
        "configs/post_train/a.yml": "base_config: post_train/b.yml\n",
        "configs/post_train/b.yml": CHILD + "learning_rate: 2.0e-4\n",
        "configs/base.yml": WRONG,
    },
    "outside configs": {"maxtext/experimental/rl/a.yml": CHILD, "maxtext/configs/base.yml": RIGHT},
    "a renamed copy": {"mine/gpu/a.yml": CHILD, "mine/base.yml": RIGHT, "configs/base.yml": WRONG},
    "a relative path": {"mine/a.yml": "base_config: ../other/b.yml\n", "other/b.yml": RIGHT},
    "null": {"mine/a.yml": "base_config: null\n" + RIGHT},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_base_is_found(layout, tree):
    trace = read(tree(LAYOUTS[layout]))
    assert (trace.length, trace.rates.max()) == (100, 2e-4)


def test_it_is_found_above_the_working_directory_and_named(tree, tmp_path, monkeypatch):
    tree(LAYOUTS["one folder up"])
    monkeypatch.chdir("configs/gpu")
    assert load("a.yml").notes == (f"The base_config base.yml is read from {tmp_path / 'configs/base.yml'}.",)


def test_an_absolute_path_is_taken_as_it_is(tree, tmp_path):
    config = tree({"mine/a.yml": f"base_config: {tmp_path / 'other/b.yml'}\n", "other/b.yml": RIGHT})
    assert read(config).rates.max() == 2e-4


def test_maxtexts_environment_variable_names_the_folder(tree, monkeypatch):
    config = tree({"configs/gpu/a.yml": CHILD, "configs/base.yml": WRONG, "other/base.yml": RIGHT})
    monkeypatch.setenv("MAXTEXT_CONFIGS_DIR", "other")
    assert read(config).rates.max() == 2e-4
    monkeypatch.setenv("MAXTEXT_CONFIGS_DIR", "typo")
    with pytest.raises(
        InputError, match=r"no steps, and its base_config base\.yml is not beside it or in typo"
    ):
        read(config)


def test_a_missing_base_yml_is_refused_unless_nothing_is_left_to_it(tree):
    config = tree({"a.yml": CHILD + "steps: 10\nlearning_rate: 2\n"})
    with pytest.raises(InputError, match=r"rates depend on it\. Set MAXTEXT_CONFIGS_DIR") as refusal:
        read(config)
    advised = dict(re.findall(r"--set (\w+)=(\S+?)\.?(?: |$)", str(refusal.value)))
    assert "learning_rate" not in advised
    assert read(config, settings=advised).rates[0, [0, 1, 9]] == pytest.approx([0, 2, 0.2])


@pytest.mark.parametrize(
    "base", ["post_train/b.yml", "x" * 300, '"a\\0b"'], ids=["absent", "long", "zero byte"]
)
def test_any_other_missing_base_is_refused(base, tree):
    with pytest.raises(InputError, match=r"is not beside it .* Set MAXTEXT_CONFIGS_DIR"):
        read(tree({"a.yml": f"base_config: {base}\nsteps: 10\n"}))
