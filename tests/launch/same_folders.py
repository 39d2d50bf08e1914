"""Compares the folders of a sweep that shares steps with those of one that does not."""

import numpy as np
import torch


def shared_steps(sweep):
    return [sweep.job(row["job"]).json()["shared_steps"] for row in sweep.rows("summary.csv")]


def both(run, *words):
    """Runs the sweep with and without sharing, requires the same folders, and returns the first."""
    shared, plain = run("-m", *words), run("-m", *words, "share_steps=false")
    assert not any(shared_steps(plain))
    assert_same(shared, plain)
    return shared


def assert_same(sweep, other):
    for row in other.rows("summary.csv"):
        np.testing.assert_equal(contents(sweep.job(row["job"])), contents(other.job(row["job"])))
    assert sweep.json("verdict.json") == other.json("verdict.json")


def contents(job):
    """All that a job's files hold, but for its time, its `shared_steps` and its command."""
    found = {}
    for path in filter(lambda path: path.is_file(), job.path.iterdir()):
        if path.suffix == ".pt":
            found[path.name] = _arrays(torch.load(path))
            found[path.name]["run"]["origin"] = _without_command(found[path.name]["run"]["origin"])
        elif path.name.startswith("events.out"):
            found["events"] = _scalars(path)
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                found[path.name] = dict(arrays)
        else:
            found[path.name] = path.read_bytes()
    found["origin.json"] = _without_command(job.json("origin.json"))
    found["result.json"] = job.json() | {"seconds": None, "shared_steps": None}
    return found


def _without_command(origin):
    return origin | {
        "launch": None,
        "overrides": None,
        "given": None,
        "config": origin["config"] | {"share_steps": None},
    }


def _arrays(value):
    if isinstance(value, dict):
        return {key: _arrays(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_arrays, value))
    return [str(value.dtype), value.double().numpy()] if isinstance(value, torch.Tensor) else value


def _scalars(path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(path), {"scalars": 0}).Reload()
    return {
        tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
