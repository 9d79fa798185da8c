"""fusecheck certify"""

from argparse import Namespace

from ..campaign import baseline
from ..campaign.gate import gated
from ..errors import BadInput
from ..reports import terminal
from .campaigns import finish, running, settings_from


def run(options: Namespace) -> int:
    path, update = options.baseline, options.update_baseline
    if update and not path:
        raise BadInput("--update-baseline needs --baseline FILE")
    settings, accepted = settings_from(options), baseline.opened(path, update)
    with running(options, settings, terminal.progress) as started:
        report = gated(started, options.examples, options.seed or 0, path, accepted, update)
    return finish(options, report)
