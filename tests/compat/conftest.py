import pytest


@pytest.fixture(scope="session")
def groups_used():
    """For each parameter group, the values of a key that the next updates use."""

    def step(scheduler, steps, key="lr"):
        optimizer, rows = scheduler.optimizer, []
        for _ in range(steps):
            rows.append([group[key] for group in optimizer.param_groups])
            optimizer.step()
            scheduler.step()
        return [list(column) for column in zip(*rows, strict=True)]

    return step


@pytest.fixture(scope="session")
def recorded():
    """Equal to a recorded curve, to 1e-12 of its peak."""
    return lambda rates: pytest.approx(rates, rel=0, abs=1e-12 * max(rates))


@pytest.fixture(scope="session")
def upstream():
    """DeepSpeed's own module of schedulers."""
    return pytest.importorskip("deepspeed.runtime.lr_schedules")
