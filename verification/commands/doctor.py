"""fusecheck doctor"""

import platform
import sys
from argparse import Namespace
from importlib.metadata import version
from importlib.util import find_spec

from ..errors import Unavailable
from ..reports import terminal
from ..runtimes import install, wine
from ..runtimes.runtime import PROVIDERS, runtime
from ..subjects.optimizers import OPTIMIZERS


def run(_: Namespace) -> int:
    say = terminal.console().print
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    say(f"fusecheck {version('fusecheck')}, onnx {version('onnx')}, {system}")
    say("\nRuntimes")
    for name in PROVIDERS:
        try:
            say(f"  {name:18}ready: ONNX Runtime {runtime(name).version} on {runtime(name).device}")
        except Unavailable as error:
            say(f"  {name:18}missing: {error}")
            if name == "directml" and (sys.platform, platform.machine()) == ("linux", "x86_64"):
                try:
                    install.check_system_packages()
                    say(f"  {'':18}The system packages are present. It will be built in {wine.cache_folder()}.")
                except Unavailable as lacking:
                    say(f"  {'':18}{lacking}")
    say(f"\nSubjects\n  {'builtin':18}ready")
    for name, optimizer in OPTIMIZERS.items():
        ready = find_spec(optimizer.needs)
        say(f"  {name:18}{'ready' if ready else f'missing: add it with: pip install {optimizer.needs}'}")
    dask = "ready" if find_spec("distributed") else "missing: add it with: pip install 'dask[distributed]'"
    say(f"\nClusters\n  {'dask':18}{dask}")
    return 0
