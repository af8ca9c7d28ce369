"""Finding an architecture by its name: ours, one that a module has registered, or an entry point."""

import os
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.metadata import entry_points, packages_distributions
from typing import TypeVar

from ..errors import InputError
from .dien import Dien
from .hstu import Hstu
from .network import ActionHead, Network
from .settings import Settings
from .transformer import Transformer

Architecture = TypeVar("Architecture", bound=type[Network])
ENTRY_POINTS = "jagrank.architectures"
BUILT_IN: dict[str, type[Network]] = {"transformer": Transformer, "hstu": Hstu, "dien": Dien}
_registered = dict(BUILT_IN)


def register_architecture(name: str) -> Callable[[Architecture], Architecture]:
    """A class decorator, after which `--arch NAME` builds that subclass of `Network`."""

    def register(architecture: Architecture) -> Architecture:
        if name in BUILT_IN:
            raise InputError(f"the architecture {name!r} is built in; register yours under another name")
        if not (isinstance(architecture, type) and issubclass(architecture, Network)):
            raise InputError(f"the architecture {name!r} must be a subclass of jagrank.models.Network")
        _registered[name] = architecture
        return architecture

    return register


def import_plugins(modules: Iterable[str]) -> None:
    """Import the modules that `--plugin` names. The current folder is searched last."""
    for module in modules:
        if (here := os.getcwd()) not in sys.path:  # noqa: PTH109
            sys.path.append(here)
        try:
            import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"--plugin {module}: {error}") from error


def find_architecture(name: str) -> type[Network] | None:
    if name not in _registered:
        for entry in entry_points(group=ENTRY_POINTS, name=name):
            try:
                register_architecture(name)(entry.load())
            except (ImportError, AttributeError) as error:
                raise InputError(
                    f"the architecture {name!r}, at {entry.value}, is broken: {error}"
                ) from error
    return _registered.get(name)


def how_to_get(name: str) -> str:
    """Advice for whoever opens a model without its architecture. It is only ever shown."""
    if name in BUILT_IN:
        return "upgrade jagrank"
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        if entry.dist:
            return f"install the package {entry.dist.name}"
    if (module := _registered[name].__module__) == "__main__":
        return "move its class from the training script to a module, and name that with --plugin"
    packages = packages_distributions().get(module.partition(".")[0], [])
    install = f"install the package {packages[0]}, and " if packages else ""
    return f"{install}pass --plugin {module} (in Python, import {module})"


def build_network(settings: Settings, dropout: float = 0.0) -> Network:
    if not (architecture := find_architecture(settings.arch)):
        names = ", ".join(dict.fromkeys([*_registered, *entry_points(group=ENTRY_POINTS).names]))
        raise InputError(f"--arch {settings.arch}: choose one of {names}, or name its module with --plugin")
    network, actions = architecture(settings, dropout), len(settings.predicted)
    network.action_head = ActionHead(settings.width, actions) if actions > 1 else None
    return network
