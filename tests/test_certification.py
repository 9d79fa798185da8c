"""Our own fusions, certified through the plugin as anyone's are."""

from fusecheck.verification.testing import certification

test_builtin = certification("builtin")
test_channels_last = certification("builtin-channels-last", ["group-norm"])
