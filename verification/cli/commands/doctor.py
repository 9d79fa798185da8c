"""fusecheck doctor"""

import platform
from argparse import Namespace
from contextlib import closing
from importlib.metadata import version
from importlib.util import find_spec

from ...base.errors import NoDevice, Unavailable
from ...reports.console import say
from ...runtimes.pool import BACKENDS, Runtimes
from ...runtimes.provision.downloads import cache_folder
from ...subjects.optimizers import OPTIMIZERS


def run(_: Namespace) -> int:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    say(f"fusecheck {version('fusecheck')}, onnx {version('onnx')}, {system}")
    say("\nRuntimes")
    for name, backend in BACKENDS.items():
        try:
            with closing(Runtimes()) as pool:
                runtime = pool.get(name)
            say(f"  {name:18}ready: ONNX Runtime {runtime.version} on {runtime.device}")
            for cause in dict.fromkeys(fault.cause for fault in runtime.known_faults):
                say(f"  {'':18}Known fault: {cause}.")
        except Unavailable as error:
            say(f"  {name:18}missing: {error}")
            if backend.set_up and isinstance(error, NoDevice):
                try:
                    backend.set_up.require_system(False)
                    say(f"  {'':18}The system packages are present. It will be built in {cache_folder()}.")
                except Unavailable as lacking:
                    say(f"  {'':18}{lacking}")
    say(f"\nSubjects\n  {'builtin':18}ready")
    for name, optimizer in OPTIMIZERS.items():
        ready = find_spec(optimizer.needs)
        say(f"  {name:18}{'ready' if ready else f'missing: add it with: pip install {optimizer.needs}'}")
    dask = "ready" if find_spec("distributed") else "missing: add it with: pip install 'dask[distributed]'"
    say(f"\nClusters\n  {'dask':18}{dask}")
    return 0
