"""The system's packages that a runtime needs, by the program or library that each brings."""

import ctypes.util
import os
import platform
import shutil
import subprocess
from collections.abc import Mapping

from ...base.errors import Unavailable

Packages = Mapping[str, Mapping[str, str]]  # for each family of distributions

INSTALLERS = {
    "debian": "apt-get update && {sudo}apt-get install -y --no-install-recommends",
    "fedora": "dnf install -y",
}
VULKAN: Packages = {"libvulkan": {"debian": "libvulkan1", "fedora": "vulkan-loader"}}


def require(title: str, packages: Packages, install: bool = False) -> None:
    """Raises Unavailable, with the command that installs those that are missing."""
    if install and (missing := _missing(packages)) and (command := _installing(missing)):
        print(command, flush=True)
        subprocess.run(command, shell=True, check=False)
    if missing := _missing(packages):
        command = _installing(missing)
        advice = f"Run\n  {command}\n" if command else "Install them with your package manager"
        raise Unavailable(f"{title} on Linux needs {', '.join(missing)}. {advice} and repeat this command.")


def _missing(packages: Packages) -> Packages:
    def is_there(name: str) -> object:
        return ctypes.util.find_library(name[3:]) if name.startswith("lib") else shutil.which(name)

    return {name: names for name, names in packages.items() if not is_there(name)}


def _installing(missing: Packages) -> str:
    """The shell command that installs them, on the distributions that we know."""
    release, sudo = platform.freedesktop_os_release(), "sudo " if os.geteuid() else ""
    for family in INSTALLERS.keys() & {release["ID"], *release.get("ID_LIKE", "").split()}:
        return f"{sudo}{INSTALLERS[family].format(sudo=sudo)} {' '.join(each[family] for each in missing.values())}"
    return ""
