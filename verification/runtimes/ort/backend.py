"""What sets one of ONNX Runtime's providers apart. Nothing outside a provider's own folder knows more of it."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..known_faults import KnownFault
from ..provision.downloads import Track
from ..runtime import Runtime


@dataclass(frozen=True)
class Launch:
    """One way to start a Python that has the provider. `remark` is added to the name of its device."""

    python: Sequence[str]
    environment: Callable[[], Mapping[str, str]] = dict
    remark: str = ""


@dataclass(frozen=True)
class SetUp:
    """For a machine on which the package alone gives no device.

    `require_system` raises Unavailable if the system lacks something, which it may be told to install.
    """

    require_system: Callable[[bool], None]
    install: Callable[[Track, Callable[[], Runtime]], Runtime]


def directly(python: str) -> Iterable[Launch]:
    return [Launch([python or sys.executable])]


@dataclass(frozen=True)
class Backend:
    """`provider` is its name in ONNX Runtime. If that lacks it, the module `plugin` brings it.

    `modes` are the session entries for each way in which it runs a model. The last is that of a default session,
    and the first compiles nothing. `launches` gets the Python that the user named, if any. They are tried in turn.
    """

    name: str
    title: str
    provider: str
    plugin: str = ""
    package: str = ""  # that pip installs it with
    options: Mapping[str, Any] = field(default_factory=dict)
    modes: Mapping[str, Mapping[str, str]] = field(default_factory=lambda: {"": {}})
    memory: str = "cpu"  # the kind of device on which its buffers are bound
    faults: tuple[KnownFault, ...] = ()
    launches: Callable[[str], Iterable[Launch]] = directly
    set_up: SetUp | None = None
    runtime: Callable[..., Runtime] | None = None  # a subclass of Provider, if it has quirks
