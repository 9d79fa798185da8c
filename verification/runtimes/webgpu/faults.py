"""The known faults of WebGPU's kernels."""

from ..known_faults import KnownFault

WEBGPU_FAULTS: tuple[KnownFault, ...] = ()
