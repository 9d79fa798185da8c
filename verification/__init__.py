"""Judges rewrites, and runs the commands. See docs/architecture.md."""

import os

# ONNX Runtime sends telemetry unless this is set before it is imported. Every process that we start inherits it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# NumPy's threads wait for the next product by spinning, for 2²⁶ cycles by default. That doubles a verdict's CPU time.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
