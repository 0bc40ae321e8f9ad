"""What can be asked of a pump. Importing a module here offers its commands on the control socket."""

import importlib
import pkgutil


def offer_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
