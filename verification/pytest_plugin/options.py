"""What the hooks and the tests share."""

PROFILES = {"quick": 20, "release": 200, "nightly": 5000}  # random variants of each pattern
PROPERTY = "fusecheck"
CORPUS = "FUSECHECK_CORPUS"
