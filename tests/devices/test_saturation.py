"""A processor without VNNI saturates 8-bit products. That is a known fault wherever its kernels run."""

import numpy as np
import pytest

from fusecheck.verification.judge.pair import Pair
from fusecheck.verification.judge.run.compare import device
from fusecheck.verification.judge.run.compare.equivalence import compare
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.ort.provider import Provider
from fusecheck.verification.runtimes.ort.saturation import SATURATION_FAULTS
from support import model, runtime

SIGNATURE = "(uint8[1, 2] a) => (float[1, 1] y) <int8[2, 1] b = {127, 127}>"
PRODUCT = model("p = MatMulInteger(a, b) f = Cast<to = 1>(p) y = Abs(f)", SIGNATURE)


@pytest.mark.parametrize("has_vnni", [False, True])
def test_where_a_device_leaves_the_product_to_the_cpu(webgpu, has_vnni, monkeypatch):
    """Whatever processor this is, the numbers are made to saturate. With VNNI nothing would explain that."""
    gpu, really_run = runtime(webgpu), Provider.run
    monkeypatch.setattr(runtime("cpu"), "known_faults", () if has_vnni else SATURATION_FAULTS)

    def saturating(self, jobs):
        done = really_run(self, jobs)
        for outputs in (outputs for execution in done for outputs in execution.outputs):
            outputs["y"] = np.minimum(outputs["y"], 2**15 - 1)
        return done

    monkeypatch.setattr(Provider, "run", saturating)
    pair = Pair(Model(PRODUCT), Model(PRODUCT), [{"a": np.full((1, 2), 255, np.uint8)}])
    meaning = compare(pair)
    meaning.by_itself = True
    [found] = device.measure(gpu, [(pair, meaning)])
    assert ("MatMulInteger" in found.on_cpu, found.finding.known) == (True, not has_vnni)
