"""fusecheck audit"""

import json
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...audit.audit import audit
from ...base.errors import BadInput
from ...base.files import write, write_json
from ...judge.prepare.inputs.decoder import Decoder
from ...judge.request import loss_limit
from ...model.model import Model
from ...model.model_files import save_derived
from ...repair.respelling import respelt
from ...reports import audit as reports
from ...reproducers.folders import check_out
from ...runtimes.pool import DEFAULT_RUNTIMES
from ..model_setup import check_repair, requested
from ..saving import saved_region


def _shares_cache(model: Model) -> bool:
    """Whether onnxruntime-genai would deploy it so."""
    decoder, config = Decoder.of(model), Path(model.folder, "genai_config.json")
    if not (decoder and decoder.can_share and config.is_file()):
        return False
    try:
        return bool(json.loads(config.read_bytes()).get("search", {}).get("past_present_share_buffer"))
    except (OSError, ValueError, AttributeError) as error:
        raise BadInput(f"cannot read {config}: {error}; give --share-cache or --no-share-cache") from error


def run(options: Namespace) -> int:
    check_out(options.out)
    options.runtime = options.runtime or DEFAULT_RUNTIMES[:1]
    max_loss = loss_limit(options.allow_lossy, options.max_loss)
    with requested(options, f"auditing {options.model}", options.model) as ([model], request):
        request = replace(request, max_loss=max_loss)
        share_cache = _shares_cache(model) if options.share_cache is None else options.share_cache
        if options.repair:
            check_repair(options, model, request)
        report, repair = audit(model, request, options.steps, share_cache), None
        saved = [saved_region(options.out, each, [report.model], request) for each in report.findings]
        if options.repair:
            auditor = partial(audit, request=request, steps=options.steps, share_cache=share_cache, advise=False)
            repair = reports.Repaired(respelt(model, report, request, auditor), str(options.repair))
            if repair.result.model:
                save_derived(repair.result.model, options.repair)
    if options.json:
        write_json(options.json, reports.document(report, saved, repair))
    if options.html:
        write(options.html, reports.page(report, repair))
    reports.show(report, saved, repair)
    return report.verdict.exit_status()
