"""fusecheck audit"""

import json
from argparse import Namespace
from pathlib import Path

from ...audit.audit import audit
from ...base.errors import BadInput
from ...base.files import write, write_json
from ...inputs.decoder import Decoder
from ...model.model import Model
from ...reports import audit as reports
from ...reproducers.regions import save_region
from ..model_setup import requested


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
    options.runtime = options.runtime or ["directml"]
    with requested(options, f"auditing {options.model}", options.model) as ([model], request):
        share_cache = _shares_cache(model) if options.share_cache is None else options.share_cache
        report = audit(model, request, options.steps, share_cache)
        saved = [options.out and save_region(options.out, each, [report.model], request) for each in report.findings]
    if options.json:
        write_json(options.json, reports.document(report, saved))
    if options.html:
        write(options.html, reports.page(report))
    reports.show(report, saved)
    return report.verdict.exit_status()
