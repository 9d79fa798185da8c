"""Builds DirectML on Linux: Windows Python and the unmodified wheel, on vkd3d, Wine and a software Vulkan."""

import ctypes.util
import json
import os
import platform
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from ...base.errors import Unavailable
from ..runtime import Runtime
from . import wine

Track = Callable[[Iterable[object], str, int], Iterable[object]]

GCC, WIDL = "x86_64-w64-mingw32-gcc", "x86_64-w64-mingw32-widl"
INSTALLERS = {
    "debian": "apt-get update && {sudo}apt-get install -y --no-install-recommends",
    "fedora": "dnf install -y",
}
PACKAGES = {
    "wine": {"debian": "wine wine64", "fedora": "wine-core"},
    "Xvfb": {"debian": "xvfb", "fedora": "xorg-x11-server-Xvfb"},
    "libvulkan": {"debian": "libvulkan1", "fedora": "vulkan-loader"},
    GCC: {"debian": "gcc-mingw-w64-x86-64-win32", "fedora": "mingw64-gcc"},
    WIDL: {"debian": "mingw-w64-tools", "fedora": "mingw-w64-tools"},
    "flex": {"debian": "flex", "fedora": "flex"},
    "bison": {"debian": "bison", "fedora": "bison"},
}


def _missing() -> list[str]:
    present = {name for name in PACKAGES if shutil.which(name)}
    if ctypes.util.find_library("vulkan"):
        present.add("libvulkan")
    if "wine" in present and not wine.needs_display():
        present.add("Xvfb")
    return [name for name in PACKAGES if name not in present]


def _installing(missing: list[str]) -> str:
    """The shell command that installs them, on the distributions that we know."""
    release, sudo = platform.freedesktop_os_release(), "sudo " if os.geteuid() else ""
    for family in INSTALLERS.keys() & {release["ID"], *release.get("ID_LIKE", "").split()}:
        return f"{sudo}{INSTALLERS[family].format(sudo=sudo)} {' '.join(PACKAGES[name][family] for name in missing)}"
    return ""


def install_system_packages() -> None:
    wine.check_platform()
    if (missing := _missing()) and (command := _installing(missing)):
        print(command, flush=True)
        subprocess.run(command, shell=True, check=False)


def check_system_packages() -> None:
    if missing := _missing():
        command = _installing(missing)
        advice = f"Run\n  {command}\n" if command else "Install them with your package manager"
        raise Unavailable(f"DirectML on Linux needs {', '.join(missing)}. {advice} and repeat this command.")


def install(track: Track, start: Callable[[], Runtime]) -> Runtime:
    """An interrupted run leaves no `complete` mark, and the next one starts over from the checked downloads."""
    wine.check_platform()
    check_system_packages()
    root = wine.home()
    mark = root / "complete"
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root.with_suffix(".lock")):
            if mark.exists():
                try:
                    return start()
                except Unavailable:
                    mark.unlink()
            shutil.rmtree(root, ignore_errors=True)
            _unpack(root, track)
            _build(root, track)
            shutil.rmtree(root / "build")
            for _ in track([None], "Preparing Wine", 1):
                _run(["wineboot", "--init"], root, wine.Wine().environment())
            mark.touch()
            return start()
    except OSError as error:
        raise Unavailable(f"cannot set up DirectML in {root.parent}: {error}") from error


def _unpack(root: Path, track: Track) -> None:
    import pooch
    from conda_package_streaming.extract import extract

    def fetch(line: str) -> None:
        digest, folder, url = line.split()
        name, destination = url.rpartition("/")[2], root / folder
        try:
            archive = pooch.retrieve(url, f"sha256:{digest}", name, wine.cache_folder() / "downloads")
        except (OSError, ValueError) as error:
            raise Unavailable(f"cannot download {url}: {error}") from error
        destination.mkdir(parents=True, exist_ok=True)
        if name.endswith(".conda"):
            extract(archive, destination)
        elif name.endswith(".whl"):
            with zipfile.ZipFile(archive) as wheel:
                wheel.extractall(destination)
        else:
            with tarfile.open(archive, "r|xz") as source:
                for member in source:
                    member.name = member.name.partition("/")[2]
                    if member.isfile() and member.name.startswith(("libs/vkd3d/", "include/")):
                        source.extract(member, destination)

    pooch.get_logger().setLevel("ERROR")
    lines = (wine.RECIPE / "downloads.sha256").read_text(encoding="utf-8").splitlines()
    for _ in track(map(fetch, lines), "Downloading", len(lines)):
        pass
    driver = {"library_path": "./lib/libvulkan_lvp.so", "api_version": "1.4.354"}
    manifest = json.dumps({"file_format_version": "1.0.1", "ICD": driver})
    (root / "vulkan" / "lavapipe.json").write_text(manifest, encoding="utf-8")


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
