"""fusecheck check"""

from argparse import Namespace
from contextlib import closing

from ..judge.check import check
from ..model import inputs
from ..model.errors import BeyondLimit
from ..model.files import check_writable, write_json
from ..model.ordering import put_in_order
from ..model.storage import load
from ..reference.evaluator import TooLong, objection
from ..reports import check as reports
from ..runtimes.pool import Runtimes
from .limits import limited


def run(options: Namespace) -> int:
    if options.json:
        check_writable(options.json)
    what = f"checking {options.before} against {options.after}"
    with closing(Runtimes()) as pool, limited(what, options.timeout, options.memory):
        before, after = (load(path, options.loop_trips) for path in (options.before, options.after))
        was_unsorted = put_in_order(before)
        try:
            feeds = (
                inputs.from_file(options.inputs, before, objection)
                if options.inputs
                else inputs.made_up(before, objection)
            )
            runtimes, absent = pool.select(options.runtime)
            report = check(before, after, feeds, runtimes, bool(options.runtime), absent, was_unsorted)
        except TooLong as error:
            raise BeyondLimit(f"{what}: {error}; raise --loop-trips if it is meant to") from error
    if options.json:
        write_json(options.json, reports.document(report))
    reports.show(report)
    return report.verdict.exit_status(options.strict)
