"""Runs the Windows Python of `fusecheck setup directml` under Wine: on_windows.py PACKAGES ARGUMENT...

PACKAGES is a folder into which Windows wheels were installed.
"""

import os
import subprocess
import sys
from pathlib import Path

from fusecheck.verification.runtimes.directml.wine import Wine

wine = Wine()
environment = os.environ | wine.environment() | {"PYTHONPATH": f"Z:{Path(sys.argv[1]).resolve()}"}
# Wine's Python needs pipes for its standard streams.
with subprocess.Popen(
    [*wine.python(), *sys.argv[2:]],
    env=environment,
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
) as python:
    sys.stdout.buffer.writelines(python.stdout)
sys.exit(python.returncode)
