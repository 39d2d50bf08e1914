"""Runs an example as `python SCRIPT` or `python -m MODULE` would, and notes the rate of each update."""

import atexit
import json
import os
import runpy
import sys
import warnings
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook

from lrexp.errors import ScheduleWarning

if __name__ == "__main__":
    rates = []
    register_optimizer_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"]))
    warnings.simplefilter("error", ScheduleWarning)
    if Path.cwd().name == "deepspeed_engine":
        import deepspeed

        # Its shared-memory collectives take half a minute to compile, and one process needs none.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    sys.path[0] = str(Path.cwd())
    del sys.argv[0]
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
    Path("rates.json").write_text(json.dumps(rates))
    if Path.cwd().name == "deepspeed_engine":  # tests/gloo.py says why
        atexit._run_exitfuncs()
        os._exit(0)
