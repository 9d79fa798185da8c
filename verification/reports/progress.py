"""How far a campaign has come."""

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar

from ..base.text import printable
from ..campaign.campaign import Campaign
from . import wording
from .console import table_of


def status(campaign: Campaign) -> str:
    # Some of the choices that a fuzz run draws contradict each other, and give no case.
    count = campaign.done if campaign.total else sum(tally.counts["cases"] for tally in campaign.statistics.values())
    done = f"{count:,} of {campaign.total:,}" if campaign.total else f"{count:,}"
    rate = count / max(campaign.seconds, 1)
    new = sum(not finding.known for finding in campaign.buckets.findings.values())
    return f"{campaign.seconds:.0f} s: {done} cases, {rate:.0f} a second, {new} finding{'s' * (new != 1)}"


def bar(campaign: Campaign) -> RenderableType:
    return Group(status(campaign), ProgressBar(campaign.total, campaign.done, width=60))


def dashboard(campaign: Campaign) -> RenderableType:
    table, findings = (
        table_of("pattern", ">cases", ">fused", ">coverage", ">worst error/bound", ">findings"),
        list(campaign.buckets.findings.values()),
    )
    for name, tally in campaign.statistics.items():
        table.add_row(
            name,
            f"{tally.counts['cases']:,}",
            f"{tally.counts['fused']}/{tally.counts['variants']}",
            f"{sum(map(bool, tally.seen.values()))}/{len(tally.seen)}",
            wording.ratio(max((cell.worst for cell in tally.cells.values()), default=0)),
            str(sum(finding.pattern == name for finding in findings)),
        )
    return Group(
        f"{status(campaign)}. Ctrl-C ends the run and keeps everything.\n",
        table,
        *(printable(f"{f.key}: {f.cause}") for f in findings[-5:]),
    )
