"""How far a campaign has come."""

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar

from ..base.text import counted, printable
from ..campaign.campaign import Campaign
from . import wording
from .console import table_of


def status(campaign: Campaign) -> str:
    # Some of the choices that a fuzz run draws contradict each other, and give no case.
    count = (
        campaign.done
        if campaign.total
        else sum(statistics.counts["cases"] for statistics in campaign.statistics.values())
    )
    done = f"{count:,} of {campaign.total:,}" if campaign.total else f"{count:,}"
    rate = count / max(campaign.seconds, 1)
    new = sum(not finding.known for finding in campaign.buckets.by_key.values())
    left = f", about {(campaign.total - count) / rate:.0f} s left" if campaign.total and count else ""
    return f"{campaign.seconds:.0f} s: {done} cases, {rate:.0f} a second, {counted(new, 'finding')}{left}"


def bar(campaign: Campaign) -> RenderableType:
    return Group(status(campaign), ProgressBar(campaign.total, campaign.done, width=60))


def dashboard(campaign: Campaign) -> RenderableType:
    table, findings = (
        table_of("pattern", ">cases", ">fused", ">coverage", ">worst error/bound", ">findings"),
        list(campaign.buckets.by_key.values()),
    )
    for name, statistics in campaign.statistics.items():
        table.add_row(
            name,
            f"{statistics.counts['cases']:,}",
            f"{statistics.counts['fused']}/{statistics.counts['variants']}",
            f"{sum(map(bool, statistics.seen.values()))}/{len(statistics.seen)}",
            wording.ratio(max((cell.worst for cell in statistics.cells.values()), default=0)),
            str(sum(finding.pattern == name for finding in findings)),
        )
    return Group(
        f"{status(campaign)}. Ctrl-C ends the run and keeps everything.\n",
        table,
        *(printable(f"{f.key}: {f.cause}") for f in findings[-5:]),
    )
