"""The forms of norms, recurrent layers and transforms."""

import numpy as np

from .call import Call, Operand, Operands, forms, integers
from .images import image


def _settings(c: Call) -> None:
    c.any_legal("epsilon")
    c.put(stash_type=None, momentum=None, training_mode=None, spatial=None)


def _layer_norm(c: Call) -> Operands:
    _settings(c)
    x = c.data(c.shape(3, 1, 2, 4, 5))
    shape = x.shape[c.axis(len(x.shape), -1) :]
    shape = {"whole": shape, "last": shape[-1:], "one": (1,)}[c.pick("weights", "whole", "last", "one")]
    return [x, c.weight(shape, centre=1), c.maybe(2, lambda: c.weight(shape))]


def _skip_norm(c: Call) -> Operands:
    _settings(c)
    x = c.data(c.shape(3, 2))
    skips = {"same": x.shape, "one sample": (1, *x.shape[1:]), "no batch": x.shape[-2:]}
    skip, width = c.data(skips[c.pick("skip", *skips)] if x.shape[2:] else x.shape), x.shape[-1:]
    c.results = c.pick("results", 1, 4)
    return [x, skip, c.weight(width, centre=1), *(c.maybe(slot, lambda: c.weight(width)) for slot in (3, 4))]


def _channel_norm(c: Call) -> Operands:
    _settings(c)
    x, batched = c.data(image(c)), c.schema.min_input == 5
    if batched and c.pick("image", "present", "absent") == "absent":
        x = c.data(x.shape[:2])
    c.results, channels = 1, x.shape[1:2]
    c.put(num_groups=c.pick("groups", 1, *channels) if "num_groups" in c.schema.attributes else None)
    statistics = [c.weight(channels), c.parameter(c.random.uniform(0.1, 3, channels), c.dtype)] * batched
    return [x, c.weight(channels, centre=1), c.weight(channels), *statistics]


def _group_norm(c: Call) -> Operands:
    _settings(c)
    shape = image(c, 2, channels=8)
    c.vary("groups", 2, 1, 8)
    last = c.vary("channels_last", None, 0) != 0
    x = c.data((shape[0], *shape[2:], 8) if last else shape)
    operands = [x, c.weight((8,), "f4", centre=1), c.weight((8,), "f4")]
    return [*operands, c.maybe(3, lambda: c.data(x.shape)), c.maybe(4, lambda: c.weight((8,)))]


def _response_norm(c: Call) -> Operands:
    c.vary("size", 3, 1, 5)
    for name in "alpha", "beta", "bias":
        c.vary(name, None, 0.3, 2.0)
    return [c.data(image(c, 2))]


def _lp_norm(c: Call) -> Operands:
    c.any_legal("p")
    return [c.data(c.shape(3, 1, 2, 4))]


def _standardized(c: Call) -> Operands:
    c.vary("axes", None, [1], [2, 3], [0, 1, 2, 3])
    return [c.data(image(c, 2))]


def _recurrent(c: Call) -> Operands:
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[c.schema.name]
    steps, batch, width, hidden = c.pick("sizes", (4, 2, 3, 5), (1, 1, 1, 1), (40, 3, 8, 4))
    ways = 1 + (c.any_legal("direction") == "bidirectional")
    function = c.pick("activations", None, "Softsign", "HardSigmoid", "ScaledTanh")
    settings = [0.4] * functions * ways if function in ("HardSigmoid", "ScaledTanh") else None
    c.put(activations=function and [function] * functions * ways, activation_alpha=settings, activation_beta=settings)
    c.put(hidden_size=hidden, layout=None)
    c.vary("clip", None, 0.5)

    def weight(*shape: int) -> Operand:
        return c.weight((ways, *shape), spread=0.3)

    return [
        c.data((steps, batch, width)),
        *(weight(gates * hidden, size) for size in (width, hidden)),
        c.maybe(3, lambda: weight(2 * gates * hidden)),
        c.maybe(4, lambda: Operand(np.maximum(steps - np.arange(batch), 1).astype(np.int32))),
        *(c.maybe(slot, lambda: weight(batch, hidden)) for slot in (5, 6)),
        c.maybe(7, lambda: weight(3 * hidden)),
    ]


def _fourier(c: Call) -> Operands:
    length, parts = c.pick("length", 8, 5, 1, 64), c.pick("parts", 1, 2)
    inverse = c.vary("inverse", None, 1)
    c.vary("onesided", *(None, 1)[: 1 + (parts == (2 if inverse else 1))])
    c.put(axis=None)
    return [c.data((2, length, parts)), c.maybe(1, lambda: integers(c.pick("padded", 16, 4)))]


def _short_time(c: Call) -> Operands:
    length = c.pick("length", 8, 6)
    window = c.maybe(2, lambda: c.weight((length,), centre=1))
    return [c.data((2, 40, 1)), integers(c.pick("step", 4, 3)), window, None if window else integers(length)]


def _gated(c: Call) -> Operands:
    x = c.data((c.pick("batch", 1, 2), 3, c.pick("width", 2560, 8, 320)))
    return [x, c.weight(x.shape[-1:]), c.data(x.shape)][: c.schema.min_input]


def _embedding(c: Call) -> Operands:
    _settings(c)
    c.put(mask_index_type=None)
    c.results = c.pick("results", 2, 3)

    def ids(count: int) -> Operand:
        return Operand(c.random.integers(0, count, (2, 4)).astype(np.int32))

    segments, mask = c.maybe(1, lambda: ids(2)), Operand(np.array([[1, 1, 1, 1], [1, 1, 0, 0]], np.int32))
    words, places, kinds, gamma, beta = (
        c.weight(shape, c.type_of(2)) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))
    )
    return [ids(9), segments, words, places, segments and kinds, gamma, beta, mask, c.maybe(8, lambda: ids(6))]


def _loss(c: Call) -> Operands:
    c.any_legal("reduction")
    c.vary("ignore_index", None, 1)
    rest = c.pick("further axes", (), (3,))
    labels = Operand(c.random.integers(0, 5, (4, *rest)).astype(c.type_of(1)))
    return [c.data((4, 5, *rest)), labels, c.maybe(2, lambda: c.weight((5,), centre=2))]


def _suppression(c: Call) -> Operands:
    corners = np.sort(c.random.uniform(0, 4, (1, 9, 2, 2)), 2).reshape(1, 9, 4)
    return [Operand(corners.astype("f4")), c.data((1, 2, 9)), integers([4]), integers([0.3], "f4")]


FORMS = forms(
    {
        "LayerNormalization SimplifiedLayerNormalization RMSNormalization": _layer_norm,
        ".SkipLayerNormalization .SkipSimplifiedLayerNormalization": _skip_norm,
        "BatchNormalization InstanceNormalization GroupNormalization": _channel_norm,
        ".GroupNorm .SkipGroupNorm": _group_norm,
        "LRN": _response_norm,
        "LpNormalization": _lp_norm,
        "MeanVarianceNormalization": _standardized,
        "RNN GRU LSTM": _recurrent,
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": _loss,
        "NonMaxSuppression": _suppression,
        "BlackmanWindow HammingWindow HannWindow": lambda c: [Operand(np.array(c.pick("length", 8, 33), c.dtype))],
        "DFT": _fourier,
        "STFT": _short_time,
        ".BiasAdd .BiasSplitGelu": _gated,
        ".EmbedLayerNormalization": _embedding,
    }
)
