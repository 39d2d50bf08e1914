"""The main job: `python -m lrexp.run schedule=cosine`, or `lrexp run schedule=cosine`."""

import gc
import sys
from contextlib import nullcontext


def main() -> int:
    """Runs the command in `sys.argv` in a process that ends with it, and returns its exit status."""
    # torch's modules are a million objects that never become garbage. Searching them costs most of a second
    # while they load, and again at exit.
    gc.set_threshold(50_000)
    from lrexp.training.busy import measuring_load

    # A program's environment is left as it is.
    with nullcontext() if "--" in sys.argv else measuring_load():
        from lrexp.cli import run

    sys.argv[0] = "lrexp run"  # for Hydra's usage and help
    status = run.main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(main())
