import json
from pathlib import Path

REFERENCE = Path(__file__).parents[1] / "reference"


def pytest_generate_tests(metafunc):
    """A test that takes `<name>_case` runs once for each case recorded in `<name>.json`."""
    for name in metafunc.fixturenames:
        if name.endswith("_case"):
            recorded = json.loads((REFERENCE / f"{name.removesuffix('_case')}.json").read_text())
            wanted = getattr(metafunc.module, "applies", lambda case: True)
            metafunc.parametrize(name, [case for case in recorded["cases"] if wanted(case)])
