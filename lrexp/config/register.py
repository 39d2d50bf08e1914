"""Offers the schedules to another Hydra project."""

from hydra.core.global_hydra import GlobalHydra

from lrexp.config.hydra_internals import patch_parser, store_option
from lrexp.config.schemas import schedule_schemas
from lrexp.config.search_path import options_of
from lrexp.errors import SettingError


def register(group: str = "schedule") -> None:
    """Makes every schedule an option of a config group of your own Hydra app.

    Call it before Hydra composes the config.

    Args:
        group: The config group, such as `schedule` or `model/scheduler`.

    Example:
        >>> lrexp.register()
        >>> # With `defaults: [schedule: cosine]` in the config, in the app's main function:
        >>> scheduler = hydra.utils.instantiate(cfg.schedule, optimizer=optimizer, total_steps=1000)
    """
    if not isinstance(group, str) or not all(group.split("/")):
        raise SettingError({"group": group}, "is not a config group. Give a name such as model/scheduler.")
    patch_parser()
    # Hydra takes a stored config for the schema of a file of its name. So an app that is already running,
    # such as lrexp.run when it imports a user's module, keeps the options that it has.
    taken = options_of(group) if GlobalHydra.instance().is_initialized() else []
    for name, schema in schedule_schemas().items():
        if name not in (*taken, "own"):  # `own` has a meaning only in lrexp run
            store_option(group, name, schema, provider="lrexp")
