"""The nodes that replace an attention site."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from onnx import TensorProto

from ...guards import Guard, mismatch
from ...ir.constant_folding import constant
from ...ir.graph import Graph, Value
from ...ir.symbolic_dims import Dim, Shape, broadest, product, total
from ...match.to_polynomial import WIDER_FLOATS
from ...rewrite.rule import Operand, Replacement
from ...rewrite.weights import known_shape
from .bias import Bias
from .heads import AS_IS, TOKENS_FIRST, Heads, as_heads, as_tokens, offset, target, tokens_of
from .match import Attending, takes_past

BATCH, HEAD, TOKEN, WIDTH = range(4)
GROUPS_FIRST = [0, 1, 3, 2, 4]
MANY_TOKENS = 64
POSITIVE_SCALE = Guard("positive-scale", "the kernels take only a scale that is positive and finite")
HIDES_NO_OVERFLOW = Guard(
    "hides-no-overflow", "a Where hides scores that a Cast to float16 may make infinite, which a bias cannot do"
)


def emit(site: Attending, new: Replacement) -> Operand:
    return _Emitter(site, new).result()


class _Emitter:
    """The kernels broadcast nothing, so whatever is not known to have its full size is expanded to it."""

    def __init__(self, site: Attending, new: Replacement) -> None:
        self.site, self.new, self.contrib = site, new, bool(new.kernel.domain)
        new.dtype = site.q.value.dtype
        self.bias, (q, k, v) = Bias(site, new), (heads.shape for heads in (site.q, site.k, site.v))
        self.heads, self.width = int(q[HEAD]), int(v[WIDTH])
        self.keys = total(v[TOKEN], known_shape(site.past[1])[TOKEN]) if site.past else v[TOKEN]
        self.batch, self.queries = (q[BATCH], q[TOKEN]) if site.standard else site.y.shape[::2]
        # The operator would return the keys that it is given as the present, so it cannot be given altered ones.
        self.cached = bool(site.past) and takes_past(site) and not self.bias.replaces_scores
        # Without a cache, repeating keys costs little beside the scores, and leaves more heads to run in parallel.
        self.key_heads = int(k[HEAD]) if k[HEAD] == v[HEAD] and (site.past or not self.contrib) else self.heads
        self.group = self.heads // self.key_heads if self.contrib else 1
        self.tokens: list[tuple[Operand, Shape]] = []  # Q, K and V, each with its shape as heads
        bias = self.bias.shape
        shared = all(self.heads % int(shape[HEAD]) == 0 for shape in (k, v))
        if not shared or broadest(bias[HEAD], self.heads) != self.heads != 1 or site.y.shape[HEAD] != self.heads:
            raise mismatch("the queries do not have all the heads")
        self.pads_mask = self.bias.may_be_short and bias[WIDTH] != self.keys
        misfits = site.standard and not self.pads_mask and bias[WIDTH] != 1 and _differ(bias[WIDTH], self.keys)
        if _differ(k[TOKEN], v[TOKEN]) or misfits:
            raise mismatch("the keys, the values and the mask differ in length")
        if site.clears_nan and self.bias.has_fills and site.v.value.dtype != TensorProto.FLOAT16:
            HIDES_NO_OVERFLOW.require(not _is_narrowed(site.q.value, site.k.value))
        self._describe_sizes()

    def result(self) -> Operand:
        site, new, bias = self.site, self.new, self.bias
        new.through.update(site.bypassed)
        cached = self.cached
        # What is appended to the past must stay as it is.
        on_q = self._read(site.q, self.heads, scaled=True)
        on_k = self._read(site.k, self.key_heads, not site.past, () if cached else site.past[:1])
        self._read(site.v, self.key_heads, False, () if cached else site.past[1:])
        is_altered = (
            self.group > 1 or bias.replaces_scores or bias.blind_rows is not None or site.root.dtype != new.dtype
        )
        offsets = self._take_offsets() if self.contrib and not is_altered else ""
        if self.pads_mask:
            bias.pad_to(self.key_count, self.keys)
        if site.standard and site.standard.attribute("is_causal"):
            past = new.extent(site.past[1], TOKEN, known_shape(site.past[1])[TOKEN]) if site.past else None
            bias.make_causal(self.query_count, self.key_count, past, (1, 1, self.queries, self.keys))
        q, k, v = (self._whole(index) for index in range(3))
        if bias.replaces_scores:
            # Unlike a Where, a bias cannot hide a score that is NaN or infinite.
            k = self._by_head(k, self.key_heads, site.k, lambda x: (bias.seen_keys(self.key_heads), x, new.number(0)))
        if bias.blind_rows is not None:
            q = self._with_rows(q, site.q, bias.blind_rows, 0)
        if site.v.value.dtype != new.dtype:
            v = new.op("Cast", v, to=new.dtype)
        with np.errstate(all="ignore"):
            scale = float(np.float32(bias.scale * on_q * on_k))
        POSITIVE_SCALE.require(0 < scale < math.inf)
        added = "" if bias.operand is None else self._fold_bias(self._whole_bias(bias.operand))
        optional = [*((offsets, "") if self.contrib else ()), added, *(site.past if cached else ())]
        while optional and isinstance(optional[-1], str) and not optional[-1]:
            optional.pop()
        counts = (
            {"num_heads": self.key_heads}
            if self.contrib
            else {"q_num_heads": self.heads, "kv_num_heads": self.key_heads}
        )
        y: Operand = new.fused(self._fold(q), k, v, *optional, scale=scale, **counts)
        presents = new.outputs(1, 2) if cached else []
        new.extras = presents or new.extras
        new.extras = new.extras[: len(set(site.extras) - {site.y.value})]
        if site.clears_nan and new.graph.memo(_has_float16, new.graph):  # ordinary inputs can then overflow the scores
            y = self._unfold(new.op("Where", new.op("IsNaN", y), self._without_weights(v, presents), y))
        else:
            y = self._for_empty_rows(self._unfold(y))
        if site.root.dtype != new.dtype:
            y = new.op("Cast", y, to=site.root.dtype)
        if site.y.value in site.extras:
            new.extras.append(str(self._shaped(y, site.y.value, False)))
        return self._shaped(y, site.root, site.in_token_order)

    def _read(self, heads: Heads, wanted: int, scaled: bool, past: tuple[Operand, ...] = ()) -> float:
        """Add it to `tokens`, after a `past` that the kernel cannot append to. Returns the factor that is left out."""
        new, (_, count, _, width) = self.new, heads.shape
        if count == wanted and not past:
            x, factor = as_tokens(new, heads, scaled)
        else:
            x, factor = as_heads(new, heads, scaled)
            if past:
                new.extras.append(x := new.op("Concat", *past, x, axis=TOKEN))
            if count != wanted:
                repeated = new.op("Expand", new.along("Unsqueeze", x, 2), new.sizes(wanted // int(count), 1, 1))
                x = new.reshape(new.op("Transpose", repeated, perm=[0, 3, 1, 2, 4]), [0, 0, wanted * int(width)])
            else:
                x = tokens_of(new, x, wanted, int(width))
        self.tokens.append((x, heads.shape))
        return factor

    def _whole(self, index: int) -> Operand:
        x, shape = self.tokens[index]
        few_queries = index == 0 and shape[TOKEN] != self.queries
        if (shape[BATCH] != self.batch and not self.site.standard) or few_queries:
            return self.new.op("Expand", x, self.new.sizes(self.batch_count, self.query_count if few_queries else 1, 1))
        return x

    def _by_head(self, x: Operand, count: int, like: Heads, where: Callable[[Operand], tuple[Operand, ...]]) -> Operand:
        """A Where on tokens with their heads apart. `where` gives its operands."""
        new, width = self.new, int(like.shape[WIDTH])
        return new.reshape(new.op("Where", *where(new.reshape(x, [0, 0, count, width]))), [0, 0, count * width])

    def _with_rows(self, x: Operand, like: Heads, rows: Operand, number: float) -> Operand:
        chosen = self.new.op("Transpose", rows, perm=list(TOKENS_FIRST))
        return self._by_head(x, self.heads, like, lambda apart: (chosen, self.new.number(number), apart))

    def _take_offsets(self) -> Operand:
        """Go back before the biases of the projections, if each has one, and give them in a row for the kernel."""
        found = [offset(x, self.site.root.scope) for x, _ in self.tokens if isinstance(x, Value)]
        if len(offsets := [*filter(None, found)]) < len(self.tokens):
            return ""
        self.new.through.update(add for add, *_ in offsets)
        self.tokens = [(x, shape) for (_, x, _), (_, shape) in zip(offsets, self.tokens, strict=True)]
        return np.concatenate([vector for *_, vector in offsets])

    def _fold(self, q: Operand) -> Operand:
        """Make the heads that share a key head into further queries of that head, so that no key is repeated."""
        if self.group == 1:
            return q
        new, width = self.new, int(self.site.q.shape[WIDTH])
        turned = new.op("Transpose", new.reshape(q, [0, 0, self.key_heads, self.group, width]), perm=GROUPS_FIRST)
        return new.op("Reshape", turned, new.sizes(0, self._times_group(self.query_count), self.key_heads * width))

    def _unfold(self, y: Operand) -> Operand:
        if self.group == 1:
            return y
        new = self.new
        apart = new.op("Reshape", y, new.sizes(0, self.query_count, self.group, self.key_heads, self.width))
        return new.reshape(new.op("Transpose", apart, perm=GROUPS_FIRST), [0, 0, self.heads * self.width])

    def _fold_bias(self, bias: Operand) -> Operand:
        """A row for each folded query. The sizes are its own, so that all layers compute the same."""
        if self.group == 1:
            return bias
        new = self.new
        queries, keys = new.extent(bias, TOKEN, self.queries), new.extent(bias, WIDTH, self.keys)
        if self.bias.shape[HEAD] == 1 and new.target.name != "directml":
            rows = new.op("Tile", bias, new.sizes(1, 1, 1, self.group))
        else:
            by_token = new.op("Transpose", bias, perm=list(TOKENS_FIRST))
            grouped = new.op("Reshape", by_token, new.sizes(0, 0, self.key_heads, self._times_group(keys)))
            rows = new.op("Transpose", grouped, perm=list(TOKENS_FIRST))
        return new.op("Reshape", rows, new.sizes(0, 0, self._times_group(queries), keys))

    def _times_group(self, size: Operand) -> Operand:
        return (
            size * self.group if isinstance(size, np.ndarray) else self.new.op("Mul", size, self.new.sizes(self.group))
        )

    def _count(self, axis: int, size: Dim, sources: list[tuple[Operand, Shape]]) -> Operand:
        """What the sizes of `sources` and of the bias broadcast to. Asking the site's own tensors would keep them."""
        new, bias, own_axis = self.new, self.bias, int(axis == TOKEN)
        if exact := [x for x, shape in sources if shape[axis] == size]:
            return new.extent(exact[0], own_axis, size)
        extents = [new.extent(x, own_axis, shape[axis]) for x, shape in sources]
        extents += [] if bias.operand is None else [new.extent(bias.operand, axis, bias.shape[axis])]
        count = extents.pop()
        for other in extents:
            count = new.op("Where", new.op("Equal", other, np.array(1, np.int64)), count, other)
        return count

    @cached_property
    def batch_count(self) -> Operand:
        return self._count(BATCH, self.batch, self.tokens)

    @cached_property
    def query_count(self) -> Operand:
        return self._count(TOKEN, self.queries, self.tokens[:1])

    @cached_property
    def key_count(self) -> Operand:
        new, (v, shape) = self.new, self.tokens[2]
        if isinstance(self.keys, int) or not self.cached:
            return new.extent(v, 1, self.keys)
        past = self.site.past[1]
        return new.op("Add", new.extent(v, 1, shape[TOKEN]), new.extent(past, TOKEN, known_shape(past)[TOKEN]))

    def _whole_bias(self, operand: Operand) -> Operand:
        new, (batch, heads, queries, keys) = self.new, self.bias.shape
        if not self.contrib:  # ONNX Runtime's kernel takes the lowest number for minus infinity
            lowest = new.number(float(np.finfo(new.number(0).dtype).min))
            operand = new.op("Where", new.op("Equal", operand, lowest), np.nextafter(lowest, new.number(0)), operand)
        leading = new.target.name == "directml"  # the other kernels broadcast these two axes
        if (
            queries == self.queries
            and keys == self.keys
            and (not leading or (batch, heads) == (self.batch, self.heads))
        ):
            return operand
        sizes = (
            self.batch_count if leading and batch != self.batch else 1,
            self.heads if leading else 1,
            self.query_count if queries != self.queries else 1,
            self.key_count if keys != self.keys else 1,
        )
        return new.op("Expand", operand, new.sizes(*sizes))

    def _without_weights(self, v: Operand, presents: list[str]) -> Operand:
        """What a row of zero weights gives: 0, or NaN in a channel that has a value which is not finite."""
        new, repeats = self.new, self.heads // self.key_heads // self.group
        zeros = new.op("Mul", presents[1] if presents else v, new.number(0))
        sums = new.reshape(new.along("ReduceSum", zeros, 2 if presents else 1), [0, self.key_heads, 1, self.width])
        whole = new.op("Expand", sums, new.sizes(repeats, 1)) if repeats > 1 else sums
        return new.reshape(whole, [0, 1, self.key_heads * repeats * self.width])

    def _for_empty_rows(self, y: Operand) -> Operand:
        """A row without a key gives NaN in a Softmax and in ONNX Runtime's operator, and 0 in the standard's."""
        site, bias = self.site, self.bias
        gives_zero = site.clears_nan or bool(site.standard)
        if bias.operand is None or bias.is_finite or gives_zero != self.contrib:
            return y
        return self._with_rows(y, site.v, bias.empty_rows(), 0 if gives_zero else math.nan)

    def _shaped(self, y: Operand, like: Value, in_token_order: bool) -> Operand:
        site, new, shape = self.site, self.new, known_shape(like)
        merged = (site.y.shape[BATCH], site.y.shape[TOKEN], self.heads * self.width)
        if in_token_order or site.y.perm != AS_IS:
            return y if shape == merged and like is site.root else new.reshape(y, target(merged, shape) or ())
        y = new.op("Transpose", new.reshape(y, [0, 0, self.heads, self.width]), perm=list(TOKENS_FIRST))
        return y if len(shape) == 4 else new.op("Reshape", y, new.sizes(-1, self.query_count, self.width))

    def _describe_sizes(self) -> None:
        """For the excerpt. Scores grow with the square of the tokens, so a few stand in for many."""
        site, new = self.site, self.new
        shapes = [heads.shape for heads in (site.q, site.k, site.v)]
        new.equal += [
            (shape[BATCH], self.batch) for shape in (*shapes, *map(known_shape, site.past)) if shape[BATCH] != 1
        ]
        new.equal += [(shapes[1][TOKEN], shapes[2][TOKEN])]
        new.equal += [(known_shape(past)[TOKEN], known_shape(site.past[1])[TOKEN]) for past in site.past]
        for shape in self.bias.shapes:
            pairs = zip(shape, (self.batch, self.heads, self.queries, self.keys), strict=True)
            new.equal += [pair for pair in list(pairs)[: WIDTH if self.pads_mask else None] if 1 not in pair]
        if self.pads_mask:  # so that it is checked with a short one
            short = self.bias.shape[WIDTH]
            if not isinstance(short, int):
                short = max(self.keys - 1, 1) if isinstance(self.keys, int) else 2
            new.equal += [(self.bias.shape[WIDTH], short), (self.keys, short + 1)]
        new.free_axes = []
        fixed = {size for shape in shapes for size in (shape[WIDTH], product(shape[HEAD], shape[WIDTH]))}
        fixed |= {self.batch, self.heads, product(self.batch, self.heads)}
        shrunk = {} if site.past or self.pads_mask else {self.keys: 7, self.queries: 5}
        for size, small in shrunk.items():
            multiples = {product(size, factor): product(small, factor) for factor in (1, self.batch)}
            if isinstance(size, int) and size > MANY_TOKENS and fixed.isdisjoint(multiples):
                new.smaller |= {
                    big: few for big, few in multiples.items() if isinstance(big, int) and isinstance(few, int)
                }


def _has_float16(graph: Graph) -> bool:
    return any(value.dtype == TensorProto.FLOAT16 for scope in graph.scopes for value in scope.values.values())


def _is_narrowed(*values: Value) -> bool:
    """Whether a Cast to float16 lies between these and their projections."""
    pending = list(values)
    for value in pending:
        if (node := value.producer) and node.op not in ("Gemm", "MatMul", "Shape") and constant(value) is None:
            if value.dtype == TensorProto.FLOAT16 and any(x.dtype in WIDER_FLOATS[value.dtype] for x in node.inputs):
                return True
            pending += [each for each in node.inputs if each not in pending]
    return False


def _differ(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b
