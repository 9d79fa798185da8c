"""Builds DirectML on Linux: Windows Python and the unmodified wheel, on vkd3d, Wine and a software Vulkan."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...base.errors import Unavailable
from ..provision import downloads, lavapipe, packages
from ..provision.downloads import Track
from ..runtime import Runtime
from . import wine

GCC, WIDL = "x86_64-w64-mingw32-gcc", "x86_64-w64-mingw32-widl"
PACKAGES = {
    "wine": {"debian": "wine wine64", "fedora": "wine-core"},
    "Xvfb": {"debian": "xvfb", "fedora": "xorg-x11-server-Xvfb"},
    **packages.VULKAN,
    GCC: {"debian": "gcc-mingw-w64-x86-64-win32", "fedora": "mingw64-gcc"},
    WIDL: {"debian": "mingw-w64-tools", "fedora": "mingw-w64-tools"},
    "flex": {"debian": "flex", "fedora": "flex"},
    "bison": {"debian": "bison", "fedora": "bison"},
}


def require_system(install: bool = False) -> None:
    wine.check_platform()
    without_display = shutil.which("wine") and not wine.needs_display()
    needed = {name: names for name, names in PACKAGES.items() if not (name == "Xvfb" and without_display)}
    packages.require("DirectML", needed, install)


def install(track: Track, start: Callable[[], Runtime]) -> Runtime:
    root = wine.home()

    def build() -> None:
        lists = lavapipe.DOWNLOADS, wine.RECIPE / "downloads.sha256"
        downloads.unpack(lists, root, track, ("libs/vkd3d/", "include/"))
        lavapipe.register(root)
        _build(root, track)
        shutil.rmtree(root / "build")
        for _ in track([None], "Preparing Wine", 1):
            _run(["wineboot", "--init"], root, wine.Wine().environment())

    return downloads.installed(root, build, start)


def _build(root: Path, track: Track) -> None:
    """Packaged builds of vkd3d leave out DXIL, which DirectML's shaders need."""
    build, vkd3d = root / "build", Path("wine/libs/vkd3d")
    headers = build / "include"
    (headers / "wine").mkdir()
    for name in "list.h", "rbtree.h":
        shutil.copy(build / "wine/include/wine" / name, headers / "wine")
    (headers / "wine/vulkan.h").write_bytes(b"#include <vulkan/vulkan_core.h>\n")
    for name in "d3d12", "d3dcommon", "dxgiformat":  # MinGW's own are too old on Debian 12
        _run([WIDL, "--nostdinc", "-Iwine/include", "-h", "-o", f"include/{name}.h", f"wine/include/{name}.idl"], build)
    d3d12 = headers / "d3d12.h"
    d3d12.write_bytes(d3d12.read_bytes().replace(b"__C89_NAMELESSUNIONNAME", b"DUMMYUNIONNAME"))
    for name in "hlsl", "preproc":
        _run(["bison", "-d", "-o", f"{name}.tab.c", vkd3d / f"libs/vkd3d-shader/{name}.y"], build)
        _run(["flex", "-o", f"{name}.yy.c", vkd3d / f"libs/vkd3d-shader/{name}.l"], build)

    defined = ("VKD3D_SHADER_UNSUPPORTED_DXIL", "LIBVKD3D_SOURCE", "LIBVKD3D_SHADER_SOURCE", "__D3DX9MATH_INL__")
    included = ("", "include", "include/private", "libs/vkd3d", "libs/vkd3d-shader")
    flags = ["-c", "-O1", "-w", "-I.", "-Iinclude", *(f"-D{d}" for d in defined), *(f"-I{vkd3d / i}" for i in included)]
    sources = [*build.glob("*.c"), *(build / vkd3d).glob("libs/*/*.c"), wine.RECIPE / "d3d12.c"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for _ in track(pool.map(lambda c: _run([GCC, *flags, c], build), sources), "Compiling", len(sources)):
            pass
    link: list[str | Path] = [GCC, "-shared", "-static", "-s", "-O1", "-w", "-Wno-incompatible-pointer-types", "-o"]
    objects = sorted(build.glob("*.o"))
    _run([*link, "../windows/d3d12.dll", *objects, wine.RECIPE / "d3d12.def", "-ldxguid", "-luuid"], build)
    _run([*link, "../windows/dxgi.dll", wine.RECIPE / "dxgi.c"], build)


def _run(command: Sequence[str | Path], folder: Path, environment: dict[str, str] | None = None) -> None:
    log = folder / "output.log"  # not a pipe, which Wine's server would hold open
    with log.open("ab") as stream:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | (environment or {}), stdout=stream, stderr=stream, check=False
        )
    if done.returncode:
        raise Unavailable(f"{command[0]} failed while setting up DirectML; its output is in {log}")
