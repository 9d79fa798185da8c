"""The reproducers that were in the `--fusecheck-out` folder when the tests were collected."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from ..base.errors import BadInput
from ..campaign import reproducing
from ..reproducers.folders import reproducers_in


@dataclass
class Saved:
    cases: list[reproducing.SavedCase] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # of those that cannot be read


_KEY = pytest.StashKey[Saved]()


def out_folder(config: pytest.Config) -> Path:
    return Path(config.invocation_params.dir, config.option.fusecheck_out)


def saved_in(config: pytest.Config) -> Saved:
    """They are read once, before any test writes there, so that all of pytest-xdist's workers see the same."""
    if _KEY not in config.stash:
        saved = config.stash[_KEY] = Saved()
        try:
            folders = reproducers_in(out_folder(config))
        except (BadInput, OSError) as error:
            folders, saved.problems = [], [str(error)]
        for folder in folders:
            try:
                saved.cases.append(reproducing.load(folder))
            except BadInput as error:
                saved.problems.append(str(error))
    return config.stash[_KEY]
