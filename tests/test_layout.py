"""What each package may import, and what a wheel holds."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEAVY = {"hydra", "matplotlib", "numpy", "omegaconf", "scipy", "torch"}
# The heavy libraries that a package may load when all of its modules are imported
ALLOWED = {
    "lrexp lrexp.curves": set(),
    "lrexp.analysis lrexp.readers lrexp.store lrexp.sweeps lrexp.programs": {"numpy", "scipy"},
    "lrexp.__main__ lrexp.cli.check lrexp.cli.diff lrexp.cli.report lrexp.cli.translate": {"numpy", "scipy"},
    "lrexp.translation": {"numpy", "scipy"},
    "lrexp.report": {"matplotlib", "numpy", "scipy"},
    "lrexp.stepping lrexp.schedulers lrexp.compat lrexp.tasks lrexp.training": {"numpy", "torch"},
    "lrexp.execution lrexp.probe": {"numpy", "torch"},
    "lrexp.config lrexp.launch": {"hydra", "numpy", "omegaconf", "torch"},
    # Without torch, so that --help and most bad input are answered at once
    "lrexp.cli lrexp.run": {"hydra", "numpy", "omegaconf"},
    # Every Hydra app on the machine loads this one.
    "hydra_plugins.lrexp_stack": {"hydra", "omegaconf"},
}
IMPORT_ALL = """
import importlib, json, pkgutil, sys
loaded = {}
for name in sys.argv[1:]:
    package = importlib.import_module(name)
    if name != "lrexp":
        for module in pkgutil.walk_packages(getattr(package, "__path__", []), name + "."):
            importlib.import_module(module.name)
    loaded[name] = list(sys.modules)
print(json.dumps(loaded))
"""


@pytest.mark.slow
@pytest.mark.parametrize("packages", ALLOWED)
def test_a_package_loads_only_the_libraries_that_it_needs(packages, python):
    """Packages with the same limit share a process. The first to break the limit is named."""
    out, err = python("-c", IMPORT_ALL, *packages.split()).communicate()
    assert out, err
    loaded = json.loads(out)
    for package in packages.split():
        assert package in loaded[package]
        assert HEAVY & set(loaded[package]) <= ALLOWED[packages], package


def test_every_package_has_a_limit():
    packages = {f"lrexp.{path.parent.name}" for path in ROOT.glob("lrexp/*/__init__.py")}
    assert "lrexp.curves" in packages
    assert packages <= set(" ".join(ALLOWED).split())


@pytest.mark.slow
def test_a_wheel_runs_outside_the_checkout(tmp_path, monkeypatch):
    source, site, elsewhere = (tmp_path / name for name in ("source", "site", "elsewhere"))
    for name in ("lrexp", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-index", "--no-deps"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "-w", tmp_path, source], check=True)
    subprocess.run(
        [*pip, "install", *offline, "--no-compile", "-t", site, *tmp_path.glob("*.whl")], check=True
    )

    for name, installed in (("lrexp", "lrexp"), ("conf", "lrexp/conf"), ("hydra_plugins", "hydra_plugins")):
        files = [path.relative_to(source / name) for path in (source / name).rglob("*")]
        assert files
        assert [file for file in files if not (site / installed / file).exists()] == []

    elsewhere.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    for words in (["schedule=cosine"], ["-m", "steps=5", "seed=0,1"]):
        subprocess.run([sys.executable, "-m", "lrexp.run", *words], cwd=elsewhere, check=True)
    single, sweep = sorted(elsewhere.glob("outputs/*/*"))
    assert json.loads((single / "result.json").read_text())["val_accuracy"] >= 0.95
    assert str(site / "lrexp/conf") in (single / ".hydra/hydra.yaml").read_text()
    assert (single / "report.html").is_file()
    assert (sweep / "report.html").is_file()
