"""Finds out what each worker has, and groups the workers by their devices."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...base.errors import BadInput, Unavailable
from ...reproducers.formats import Device
from ...runtimes.pool import DEFAULT_RUNTIMES
from ..settings import Settings
from .worker_state import WorkerState


@dataclass
class Capabilities:
    """`problem` says why the worker cannot load the subject or the patterns, and `absent` why it lacks a runtime."""

    subject_version: str = ""
    target: str = ""
    claims: frozenset[str] = frozenset()
    rules: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    devices: list[Device] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class DeviceGroup:
    """The workers that have the same devices, which are given by runtime."""

    devices: dict[str, Device]
    workers: list[str]


def capabilities(state: WorkerState, settings: Settings) -> Capabilities:
    try:
        found = Capabilities() if settings.tests_kernels else _of_subject(state, settings)
    except BadInput as error:
        return Capabilities(problem=str(error))
    for name in settings.runtimes or DEFAULT_RUNTIMES:
        try:
            runtime = state.runtimes.get(name)
            found.devices.append(Device(name, runtime.device, runtime.version))
        except Unavailable as error:
            found.absent[name] = str(error)
    return found


def _of_subject(state: WorkerState, settings: Settings) -> Capabilities:
    subject = state.subject(settings)
    for name in settings.patterns:
        settings.pattern(name)
    return Capabilities(subject.version, subject.target, subject.claims, subject.inspector.rules)


def grouped(workers: dict[str, Capabilities], required: bool) -> tuple[list[DeviceGroup], dict[str, str]]:
    """The groups, and why each other runtime is left out. That is an error if the runtimes are `required`."""
    if problem := next((found.problem for found in workers.values() if found.problem), ""):
        raise BadInput(problem)
    holders: dict[Device, list[str]] = defaultdict(list)
    for worker, found in workers.items():
        for device in found.devices:
            holders[device].append(worker)
    running = {device.runtime for device in holders}
    absent = {name: why for found in workers.values() for name, why in found.absent.items() if name not in running}
    if absent and (required or not running):
        raise Unavailable(next(iter(absent.values())))
    groups: dict[tuple[str, ...], DeviceGroup] = {}
    for device, names in holders.items():
        groups.setdefault(tuple(names), DeviceGroup({}, names)).devices[device.runtime] = device
    return sorted(groups.values(), key=lambda group: -len(group.workers)), absent
