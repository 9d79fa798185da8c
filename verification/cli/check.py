"""fusecheck check"""

from argparse import Namespace
from contextlib import closing

import numpy as np

from ..campaign import exhibits
from ..judge.check import Request, check
from ..model import given
from ..model.errors import BeyondLimit
from ..model.files import check_writable, write, write_json
from ..model.storage import load
from ..reference.control import TooLong
from ..reports import check as reports
from ..reports.console import showing_progress
from ..runtimes.pool import Runtimes
from .limits import limited


def run(options: Namespace) -> int:
    for path in filter(None, (options.json, options.html, options.out and options.out / exhibits.MANIFEST)):
        check_writable(path)
    # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each anew.
    np.empty(31 << 20, np.uint8)
    what, dims = f"checking {options.before} against {options.after}", dict(options.dim)
    with closing(Runtimes()) as pool, limited(what, options.timeout, options.memory), showing_progress() as progress:
        before, after = (load(path, options.loop_trips, lean=True) for path in (options.before, options.after))
        inputs = given.from_files(options.inputs, before, dims)
        runtimes, absent = pool.select(options.runtime)
        try:
            report = check(
                before,
                after,
                Request(runtimes, bool(options.runtime), absent, inputs, dims, options.allow_lossy, progress),
            )
        except TooLong as error:
            raise BeyondLimit(f"{what}: {error}; raise --loop-trips if it is meant to") from error
    saved = exhibits.save(options.out, report) if options.out and report.exhibit else None
    if options.json:
        write_json(options.json, reports.document(report, saved))
    if options.html:
        write(options.html, reports.page(report))
    reports.show(report, saved)
    return report.verdict.exit_status(options.strict)
