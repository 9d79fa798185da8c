"""fusecheck fuzz --kernels"""

from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from functools import partial

from ...base.errors import BadInput
from ...base.files import check_outputs, write, write_json
from ...base.text import counted
from ...judge.request import Request
from ...kernels.search import KernelReport, fuzz_kernels, named_operators
from ...reports import kernels as reports
from ...reports.console import showing_progress, warn
from ...reproducers.folders import check_out, saving
from ...reproducers.regions import manifest_of
from ...reproducers.writer import save
from ...runtimes.pool import DEFAULT_RUNTIMES, Runtimes
from ...runtimes.runtime import Runtime
from ...triage.buckets import Bucket
from ..campaign_setup import cores


def run(options: Namespace, seed: int, stopped: Callable[[], bool]) -> int:
    foreign = {"--subject": options.subject != "builtin", "--from": options.sources, "--claim": options.claim}
    foreign |= {"--scheduler": options.scheduler, "--junit": options.junit, "--markdown": options.markdown}
    if given := [name for name, value in foreign.items() if value]:
        raise BadInput(f"{given[0]} is for testing an optimizer, and does not go with --kernels")
    check_outputs([options.json, options.html], [])
    check_out(options.out)
    names, report = named_operators(options.pattern), KernelReport(seed)
    with closing(Runtimes()) as pool, showing_progress() as progress:

        def is_stopped() -> bool:
            graphs = sum(found.graphs for found in report.runtimes.values())
            progress(f"{counted(graphs, 'graph')}, {counted(len(report.faults), 'finding')}", 0, 0)
            return stopped()

        def keep(fault: Bucket, runtime: Runtime) -> None:
            manifest = partial(manifest_of, [], Request([runtime]))
            with saving(warn):
                fault.reproducer = str(save(options.out / fault.key, fault.finding, manifest))

        runtimes = pool.select(options.runtime or DEFAULT_RUNTIMES[:1])[0]
        fuzz_kernels(report, runtimes, names, options.time, options.workers or cores(), is_stopped, keep)
    if options.json:
        write_json(options.json, reports.document(report))
    if options.html:
        write(options.html, reports.page(report))
    reports.show(report)
    return report.verdict.exit_status()
