"""Every benchmark imports this first, since some import ONNX Runtime before fusecheck, or without it."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
