"""Our own fusions, certified through the plugin as anyone's are."""

import pytest

from fusecheck.verification.testing import certification

test_builtin = certification("builtin")
# Only DirectML has a GroupNorm.
test_channels_last = pytest.mark.usefixtures("directml")(
    certification("builtin-channels-last", ["group-norm"], runtimes=["directml"])
)
test_webgpu = pytest.mark.usefixtures("webgpu")(
    certification("builtin-webgpu", ["bias-gelu", "skip-rms-norm"], runtimes=["webgpu"])
)
