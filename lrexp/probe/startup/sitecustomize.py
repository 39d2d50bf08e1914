"""Loads the probe as soon as torch has been imported. Python runs this file as it starts.

Every Python below the command runs it, so it imports next to nothing, and old versions can parse it.
"""

# ruff: noqa: PTH100, PTH110, PTH118, PTH120

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
# Not `lrexp.probe`, because the program may have another lrexp, or none
PACKAGE = "_lrexp_probe"


class AfterTorch:
    """An import finder that leaves the search to the others, and starts the probe after torch's import."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch" or self.searching:
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_start(module: "sys.ModuleType") -> None:  # type: ignore[name-defined]
            execute(module)
            if module.__name__ == name and PACKAGE + ".hooks" not in sys.modules:
                self.start()

        spec.loader.exec_module = execute_and_start  # type: ignore[method-assign]
        return spec

    def start(self) -> None:
        try:
            load("hooks").Probe(self.folder).install()
        except Exception as error:
            print("lrexp: cannot watch this process:", repr(error), file=sys.stderr)


def load(name: str) -> "sys.ModuleType":  # type: ignore[name-defined]
    """A module of the probe."""
    import importlib.util

    if PACKAGE not in sys.modules:
        source = os.path.join(os.path.dirname(HERE), "__init__.py")
        spec = importlib.util.spec_from_file_location(PACKAGE, source)
        assert spec is not None and spec.loader is not None
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[PACKAGE])
    return importlib.import_module(PACKAGE + "." + name)


def note_reads(folder: str) -> None:
    """Notes which of its own files the program reads, if lrexp has listed them."""
    sources = os.path.join(folder, "sources")
    if os.path.exists(sources):
        reads = load("reads")
        reads.note_reads(reads.listed(sources), os.path.join(folder, sys.modules[PACKAGE].READ))


def run_the_next_sitecustomize() -> None:
    """Imports the `sitecustomize` that this file hides, if there is one."""
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found,unused-ignore]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    if sys.version_info >= (3, 9) and os.environ.get("LREXP_PROBE"):
        sys.meta_path.insert(0, AfterTorch(os.environ["LREXP_PROBE"]))  # type: ignore[arg-type]
        note_reads(os.environ["LREXP_PROBE"])
    run_the_next_sitecustomize()
