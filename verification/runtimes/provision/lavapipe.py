"""The software device: Mesa's Vulkan driver for the processor. Distributions' builds of it are too old."""

import json
import platform
import sys
from pathlib import Path

DOWNLOADS = Path(__file__).parent / "recipe" / "device.sha256"


def is_possible() -> bool:
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


def register(root: Path) -> None:
    """Describe the driver that was unpacked there to Vulkan's loader."""
    driver = {"library_path": "./lib/libvulkan_lvp.so", "api_version": "1.4.354"}
    _manifest(root).write_text(json.dumps({"file_format_version": "1.0.1", "ICD": driver}), encoding="utf-8")


def environment(root: Path) -> dict[str, str]:
    """In which it is the only Vulkan device."""
    return dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(_manifest(root)))


def _manifest(root: Path) -> Path:
    return root / "vulkan" / "lavapipe.json"
