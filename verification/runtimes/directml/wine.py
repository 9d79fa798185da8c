"""Starts the Windows Python that `fusecheck setup directml` builds on Linux."""

import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from ...base.errors import NoDevice, Unavailable
from ..process_tree import SHARED
from ..provision import downloads, lavapipe

RECIPE = Path(__file__).parent / "recipe"


def home() -> Path:
    return downloads.home_of("directml", [lavapipe.DOWNLOADS, *RECIPE.iterdir()])


def check_platform() -> None:
    if not lavapipe.is_possible():
        here = f"{platform.system()} on {platform.machine()}"
        raise Unavailable(f"DirectML needs Windows, or Linux on x86-64, and this is {here}")


@cache
def needs_display() -> bool:
    """Before version 10, Wine reaches Vulkan only through its X11 driver."""
    version = subprocess.run(["wine", "--version"], capture_output=True, text=True, check=False).stdout
    return version.startswith(tuple(f"wine-{major}." for major in range(10)))


class Wine:
    def __init__(self) -> None:
        self._server: subprocess.Popen[bytes] | None = None
        self._display = ""

    def python(self, program: str = "") -> list[str]:
        """Another `program` than ours needs the d3d12.dll and dxgi.dll that lie beside ours."""
        check_platform()
        root = home()
        if not downloads.is_complete(root) or not shutil.which("wine"):
            raise NoDevice("DirectML is not set up; add it with: fusecheck setup directml")
        return ["wine", program or str(root / "windows" / "python.exe")]

    def environment(self) -> dict[str, str]:
        root = home()
        return {
            "WINEPREFIX": str(root / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "ucrtbase,d3d12,dxgi=n,b;winedbg.exe,mscoree,mshtml,winemenubuilder.exe=d",
            **lavapipe.environment(root),
            "VKD3D_CONFIG": "",
            "VKD3D_DEBUG": "err",
            "VKD3D_SHADER_DEBUG": "none",
            "PYTHONPATH": "",
            "PYTHONHOME": "",
            "DISPLAY": self._started_display() if needs_display() else "",
            "WAYLAND_DISPLAY": "",
        }

    def _started_display(self) -> str:
        if not shutil.which("Xvfb"):
            raise NoDevice("this Wine needs Xvfb; see what to install with: fusecheck setup directml")
        if self._server is None or self._server.poll() is not None:
            # Other processes' workers may share it through Wine's server, so it stays until its last client goes.
            command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "64x64x24", "-terminate", "20"]
            self._server = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {SHARED: "1"},
                start_new_session=True,
            )
            assert self._server.stdout
            self._display = f":{self._server.stdout.readline().decode().strip()}"
        return self._display
