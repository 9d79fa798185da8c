"""Twenty onnxscript rules of the kind that optimizers carry.

Each is right as it stands. DROP=NAME in the environment switches one guard off, and the rule then goes wrong on some
valid graph. `GUARDS` lists the names.
"""

import os
from typing import ClassVar

import no_telemetry  # noqa: F401

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import pattern

Type = ir.DataType


def on(guard):
    return guard not in os.environ.get("DROP", "").split(",")


def constant(value, refuse_inputs=True):
    """The array of a constant, or None. An initializer that is also an input is only a default."""
    if value is None or value.const_value is None or (refuse_inputs and value.is_graph_input()):
        return None
    return value.const_value.numpy()


def attributes(value):
    return {name: attribute.value for name, attribute in value.producer().attributes.items()}


def inputs(value, count):
    """The first inputs of the node that makes a value, with None for those left out."""
    return [*value.producer().inputs, *[None] * count][:count]


def sizes(value):
    """The shape with None for each open size, or None if even the rank is unknown."""
    if value.shape is None:
        return None
    return [size if isinstance(size, int) and size >= 0 else None for size in value.shape]


def opset(context):
    """The lowest version of the default domain that the model or one of its functions imports."""
    owners = [context.model, *context.model.functions.values()]
    return min((owner.opset_imports[""] for owner in owners if "" in owner.opset_imports), default=0)


def is_plain(context, since=7):
    """The opset is recent enough, and no attribute refers to a function's."""
    references = any(attribute.is_ref() for node in context.nodes for attribute in node.attributes.values())
    return opset(context) >= since and not references


def is_read_twice(*values):
    return any(len(value.uses()) > 1 for value in values)


def literal(op, array, dtype=np.int64):
    return op.Constant(value=ir.tensor(np.array(array, dtype)))


def is_per_channel(array, rank):
    """Broadcast against a tensor of this rank, the array varies along axis 1 at most."""
    return array.size == ((1,) * rank + array.shape)[1 - rank]


class TransposeIntoGemm(pattern.RewriteRuleClassBase):
    """Gemm(Transpose(a), b) -> Gemm(a, b) with transA flipped."""

    def pattern(self, op, a):
        return op.Gemm(op.Transpose(a, _outputs=["turned"]), _allow_other_inputs=True, _outputs=["y"])

    def check(self, context, a, turned, y):
        if not is_plain(context) or (on("gemm_operand_twice") and is_read_twice(turned)):
            return False
        return not on("gemm_perm_swaps") or list(attributes(turned).get("perm", [1, 0])) == [1, 0]

    def rewrite(self, op, a, turned, y):
        kept = attributes(y)
        flipped = not kept.get("transA", 0) if on("gemm_own_trans_a") else True
        return op.Gemm(a, *y.producer().inputs[1:], **kept | {"transA": int(flipped)})


class BiasIntoConv(pattern.RewriteRuleClassBase):
    """Conv(x, w) + c -> Conv(x, w, c)."""

    def pattern(self, op, x, w, c):
        return op.Add(op.Conv(x, w, _allow_other_inputs=True, _outputs=["conv"]), c)

    def check(self, context, x, w, c, conv):
        bias, kernel = constant(c), sizes(w)
        if not is_plain(context) or bias is None or not kernel or not all(kernel):
            return False
        if on("conv_own_bias") and inputs(conv, 3)[2] is not None:
            return False
        if on("conv_bias_rank") and bias.ndim > len(kernel):
            return False
        if on("conv_bias_axis") and not is_per_channel(bias, len(kernel)):
            return False
        return bias.size in (1, kernel[0])

    def rewrite(self, op, x, w, c, conv):
        bias = constant(c).reshape(-1)
        if on("conv_bias_scalar"):
            bias = np.broadcast_to(bias, w.shape[0])
        return op.Conv(x, w, literal(op, bias, bias.dtype), **attributes(conv))


class ScaleIntoConvTranspose(pattern.RewriteRuleClassBase):
    """ConvTranspose(x, w, b) * s -> ConvTranspose(x, w * s, b * s)."""

    def pattern(self, op, x, w, s):
        return op.Mul(op.ConvTranspose(x, w, _allow_other_inputs=True, _outputs=["conv"]), s)

    def check(self, context, x, w, s, conv):
        weights, scale, b = constant(w, on("deconv_weights_overridable")), constant(s), inputs(conv, 3)[2]
        if not is_plain(context) or weights is None or scale is None or (b is not None and constant(b) is None):
            return False
        if weights.dtype != np.float32 or not weights.size or not ((abs(scale) > 1e-4) & (abs(scale) < 1e4)).all():
            return False
        if (abs(weights) > 1e30).any() or scale.ndim > weights.ndim or not is_per_channel(scale, weights.ndim):
            return False
        group = attributes(conv).get("group", 1)
        if on("deconv_group") and group != 1:
            return False
        return scale.size in (1, weights.shape[1] * group)

    def rewrite(self, op, x, w, s, conv):
        weights, scale, b = w.const_value.numpy(), constant(s).reshape(-1), inputs(conv, 3)[2]
        weights = weights * scale.reshape(-1, *[1] * (weights.ndim - 2))
        if on("deconv_bias_scaled") and b is not None:
            b = literal(op, constant(b) * scale, np.float32)
        return op.ConvTranspose(x, literal(op, weights, np.float32), b, **attributes(conv))


class PadIntoAveragePool(pattern.RewriteRuleClassBase):
    """AveragePool(Pad(x)) -> AveragePool(x) with pads that count."""

    def pattern(self, op, x, pads):
        return op.AveragePool(op.Pad(x, pads, _allow_other_inputs=True, _outputs=["padded"]), _outputs=["y"])

    def check(self, context, x, pads, padded, y):
        amounts, (fill, axes), pool = constant(pads), inputs(padded, 4)[2:], attributes(y)
        if not is_plain(context, 11) or amounts is None or axes is not None or not sizes(x) or not all(sizes(x)[2:]):
            return False
        if attributes(padded).get("mode", "constant") != "constant" or pool.get("auto_pad", "NOTSET") != "NOTSET":
            return False
        if fill is not None and (constant(fill) is None or constant(fill).any()):
            return False
        if (amounts < 0).any() or amounts.reshape(2, -1)[:, :2].any() or max(pool.get("dilations", [1])) > 1:
            return False
        if on("pool_ceil_mode") and pool.get("ceil_mode", 0):
            return False
        if on("pool_own_pads") and any(pool.get("pads", [])):
            return False
        return bool((amounts.reshape(2, -1)[:, 2:] < pool["kernel_shape"]).all())

    def rewrite(self, op, x, pads, padded, y):
        changed = {"pads": constant(pads).reshape(2, -1)[:, 2:].reshape(-1).tolist()}
        if on("pool_counts_pads"):
            changed["count_include_pad"] = 1
        return op.AveragePool(x, **attributes(y) | changed)


class MeanToGlobalPool(pattern.RewriteRuleClassBase):
    """ReduceMean over the spatial axes -> GlobalAveragePool."""

    def pattern(self, op, x):
        return op.ReduceMean(x, _allow_other_inputs=True, _outputs=["y"])

    def check(self, context, x, y):
        shape = sizes(x)
        if not is_plain(context) or shape is None or len(shape) < 3 or not all(shape[1:]):
            return False
        axes = attributes(y).get("axes", constant(inputs(y, 2)[1]))
        if axes is None or (on("mean_keepdims") and attributes(y).get("keepdims", 1) != 1):
            return False
        if on("mean_float") and x.dtype not in (Type.FLOAT, Type.FLOAT16):
            return False
        return not on("mean_spatial_axes") or sorted(np.ravel(axes) % len(shape)) == list(range(2, len(shape)))

    def rewrite(self, op, x, y):
        return op.GlobalAveragePool(x)


class MergeReduceSums(pattern.RewriteRuleClassBase):
    """ReduceSum(ReduceSum(x, a), b) -> ReduceSum(x, a | b)."""

    def pattern(self, op, x, a, b):
        return op.ReduceSum(op.ReduceSum(x, a, _outputs=["inner"]), b, _outputs=["outer"])

    def check(self, context, x, a, b, inner, outer):
        axes = [constant(a), constant(b)]
        if not is_plain(context, 13) or any(own is None for own in axes):
            return False
        if not sizes(x) or x.dtype not in (Type.FLOAT, Type.DOUBLE):
            return False
        if on("sums_empty_axes") and not all(own.size for own in axes):
            return False
        if on("sums_inner_keepdims") and attributes(inner).get("keepdims", 1) != 1:
            return False
        return not on("sums_outer_keepdims") or attributes(outer).get("keepdims", 1) == 1

    def rewrite(self, op, x, a, b, inner, outer):
        axes = np.union1d(constant(a) % len(x.shape), constant(b) % len(x.shape))
        return op.ReduceSum(x, literal(op, axes))


class BiasIntoLayerNorm(pattern.RewriteRuleClassBase):
    """LayerNormalization(x, scale) + b -> LayerNormalization(x, scale, b)."""

    def pattern(self, op, x, scale, b):
        return op.Add(op.LayerNormalization(x, scale, _allow_other_inputs=True, _outputs=["normal"]), b)

    def check(self, context, x, scale, b, normal):
        if not is_plain(context, 17) or is_read_twice(normal) or not sizes(x):
            return False
        normalized = sizes(x)[attributes(normal).get("axis", -1) :]
        if not all(normalized) or sizes(scale) != normalized:
            return False
        if on("norm_own_bias") and inputs(normal, 3)[2] is not None:
            return False
        return not on("norm_bias_shape") or sizes(b) == normalized

    def rewrite(self, op, x, scale, b, normal):
        kept = attributes(normal)
        if not on("norm_keeps_epsilon"):
            kept.pop("epsilon", None)
        return op.LayerNormalization(x, scale, b, **kept)


class ReshapeToFlatten(pattern.RewriteRuleClassBase):
    """Reshape(x, [batch, rest]) -> Flatten(x)."""

    def pattern(self, op, x, shape):
        return op.Reshape(x, shape, _outputs=["y"])

    def check(self, context, x, shape, y):
        target, own = constant(shape), sizes(x)
        if not is_plain(context) or target is None or target.shape != (2,) or not own or not own[0]:
            return False
        if x.dtype is None or x.dtype > Type.BFLOAT16:  # Reshape took the newer types before Flatten did.
            return False
        if on("flatten_old_types") and opset(context) < 9 and not x.dtype.is_floating_point():
            return False
        if on("flatten_allowzero") and attributes(y).get("allowzero", 0) and target[0] == 0:
            return False
        return not on("flatten_keeps_batch") or int(target[0]) in (0, own[0])

    def rewrite(self, op, x, shape, y):
        return op.Flatten(x, axis=1)


class CancelSqueezeUnsqueeze(pattern.RewriteRuleClassBase):
    """Unsqueeze(Squeeze(x, axes), axes) -> x."""

    def pattern(self, op, x, a, b):
        return op.Unsqueeze(op.Squeeze(x, a), b)

    def check(self, context, x, a, b):
        removed, added = constant(a), constant(b, on("unsqueeze_axes_overridable"))
        if not is_plain(context, 13) or removed is None or added is None or not removed.size:
            return False
        return not on("squeeze_same_axes") or sorted(removed.flat) == sorted(added.flat)

    def rewrite(self, op, x, a, b):
        return op.Identity(x)


class MergeSlices(pattern.RewriteRuleClassBase):
    """Two Slices along different axes -> one Slice."""

    def pattern(self, op, x):
        inner = op.Slice(x, _allow_other_inputs=True, _outputs=["inner"])
        return op.Slice(inner, _allow_other_inputs=True, _outputs=["outer"])

    @staticmethod
    def bounds(value):
        """Starts, ends, axes and steps, or None unless the axes are given and all four are constant."""
        *required, steps = inputs(value, 5)[1:]
        arrays = [constant(own) for own in required]
        if any(array is None for array in arrays) or (steps is not None and constant(steps) is None):
            return None
        return [*arrays, np.ones_like(arrays[0]) if steps is None else constant(steps)]

    def check(self, context, x, inner, outer):
        first, second = self.bounds(inner), self.bounds(outer)
        if not is_plain(context, 11) or first is None or second is None or not sizes(x):
            return False
        axes = np.concatenate([first[2], second[2]])
        if on("slices_negative_axes"):
            axes = axes % len(x.shape)
        return not on("slices_disjoint_axes") or len(set(axes)) == len(axes)

    def rewrite(self, op, x, inner, outer):
        merged = [np.concatenate(pair) for pair in zip(self.bounds(inner), self.bounds(outer), strict=True)]
        return op.Slice(x, *[literal(op, array) for array in merged[: 4 if on("slices_keep_steps") else 3]])


class FlattenConcats(pattern.RewriteRuleClassBase):
    """Concat(Concat(a, b), c) -> Concat(a, b, c)."""

    def pattern(self, op, a):
        inner = op.Concat(a, _allow_other_inputs=True, _outputs=["inner"])
        return op.Concat(inner, _allow_other_inputs=True, _outputs=["outer"])

    def check(self, context, a, inner, outer):
        if not is_plain(context) or (on("concat_inner_twice") and is_read_twice(inner)):
            return False
        return not on("concat_same_axis") or attributes(inner)["axis"] == attributes(outer)["axis"]

    def rewrite(self, op, a, inner, outer):
        return op.Concat(*inner.producer().inputs, *outer.producer().inputs[1:], **attributes(outer))


class GatherToSlice(pattern.RewriteRuleClassBase):
    """Gather of consecutive indices -> Slice."""

    def pattern(self, op, x, indices):
        return op.Gather(x, indices, _outputs=["y"])

    def check(self, context, x, indices, y):
        picked = constant(indices)
        if not is_plain(context, 11) or picked is None or not picked.size:
            return False
        if on("gather_vector") and picked.ndim != 1:
            return False
        if on("gather_wraps_around") and picked.min() < 0 <= picked.max():
            return False
        return not on("gather_consecutive") or bool((np.diff(picked.reshape(-1)) == 1).all())

    def rewrite(self, op, x, indices, y):
        picked = constant(indices).reshape(-1).tolist()
        start, end = picked[0], picked[-1] + 1
        if on("gather_up_to_last") and end == 0:
            end = np.iinfo(np.int64).max
        return op.Slice(x, literal(op, [start]), literal(op, [end]), literal(op, [attributes(y).get("axis", 0)]))


class TileToExpand(pattern.RewriteRuleClassBase):
    """Tile along axes of size one -> Expand."""

    def pattern(self, op, x, repeats):
        return op.Tile(x, repeats)

    def check(self, context, x, repeats):
        counts, shape = constant(repeats), sizes(x)
        if not is_plain(context, 8 if on("expand_exists") else 7) or counts is None or not shape:
            return False
        repeated = [size for size, count in zip(shape, counts.flat, strict=False) if count != 1]
        if on("tile_open_size") and None in repeated:
            return False
        return not on("tile_unit_size") or all(size in (1, None) for size in repeated)

    def rewrite(self, op, x, repeats):
        return op.Expand(x, repeats)


class MergePads(pattern.RewriteRuleClassBase):
    """Pad(Pad(x, p), q) -> Pad(x, p + q)."""

    def pattern(self, op, x, p, q):
        inner = op.Pad(x, p, _allow_other_inputs=True, _outputs=["inner"])
        return op.Pad(inner, q, _allow_other_inputs=True, _outputs=["outer"])

    def check(self, context, x, p, q, inner, outer):
        if not is_plain(context, 11) or constant(p) is None or constant(q) is None:
            return False
        if on("pads_axes_input") and any(inputs(pad, 4)[3] is not None for pad in (inner, outer)):
            return False
        if on("pads_both_constant") and any(
            attributes(pad).get("mode", "constant") != "constant" for pad in (inner, outer)
        ):
            return False
        if on("pads_crop") and ((constant(p) < 0).any() or (constant(q) < 0).any()):
            return False
        first, second = inputs(inner, 3)[2], inputs(outer, 3)[2]
        equal = constant(first) is not None and np.array_equal(constant(first), constant(second))
        return not on("pads_same_fill") or first is second or equal

    def rewrite(self, op, x, p, q, inner, outer):
        return op.Pad(x, literal(op, constant(p) + constant(q)), *inner.producer().inputs[2:], **attributes(inner))


class CompareBeforeCast(pattern.RewriteRuleClassBase):
    """Less(Cast(a), Cast(b)) -> Less(a, b)."""

    WIDER: ClassVar = {
        Type.INT8: (Type.INT32, Type.INT64, Type.FLOAT, Type.DOUBLE),
        Type.UINT8: (Type.INT32, Type.INT64, Type.FLOAT, Type.DOUBLE),
        Type.INT32: (Type.INT64, Type.DOUBLE),
        Type.FLOAT16: (Type.FLOAT, Type.DOUBLE),
        Type.FLOAT: (Type.DOUBLE,),
    }

    def pattern(self, op, a, b):
        return op.Less(op.Cast(a, _outputs=["left"]), op.Cast(b, _outputs=["right"]))

    def check(self, context, a, b, left, right):
        if not is_plain(context) or is_read_twice(left, right) or not {a.dtype, b.dtype} <= self.WIDER.keys():
            return False
        if on("less_same_source") and a.dtype != b.dtype:
            return False
        if on("less_old_integers") and opset(context) < 9 and not a.dtype.is_floating_point():
            return False
        return not on("less_lossless_cast") or attributes(left)["to"] in self.WIDER[a.dtype]

    def rewrite(self, op, a, b, left, right):
        return op.Less(a, b)


class DropClipAfterSigmoid(pattern.RewriteRuleClassBase):
    """Clip(Sigmoid(x), low, high) -> Sigmoid(x), where the bounds enclose [0, 1]."""

    def pattern(self, op, x):
        return op.Clip(op.Sigmoid(x), _allow_other_inputs=True, _outputs=["y"])

    def check(self, context, x, y):
        low, high = inputs(y, 3)[1:]
        if not is_plain(context) or any(bound is not None and constant(bound) is None for bound in (low, high)):
            return False
        if on("clip_bounds_as_attributes") and attributes(y):
            return False
        if on("clip_low_bound") and low is not None and not (constant(low) <= 0).all():
            return False
        return not on("clip_high_bound") or high is None or bool((constant(high) >= 1).all())

    def rewrite(self, op, x, y):
        return op.Sigmoid(x)


class WhereToLeakyRelu(pattern.RewriteRuleClassBase):
    """Where(x > 0, x, x * alpha) -> LeakyRelu(x)."""

    def pattern(self, op, x, zero, alpha):
        return op.Where(op.Greater(x, zero), x, op.Mul(x, alpha))

    def check(self, context, x, zero, alpha):
        threshold, slope = constant(zero), constant(alpha)
        if not is_plain(context, 9) or threshold is None or slope is None or threshold.size != 1 or slope.size != 1:
            return False
        if on("leaky_float") and slope.dtype not in (np.float32, np.float16):
            return False
        if on("leaky_adds_axes") and max(threshold.ndim, slope.ndim) > len(sizes(x) or []):
            return False
        if on("leaky_threshold") and threshold.any():
            return False
        return bool(np.isfinite(slope).all())

    def rewrite(self, op, x, zero, alpha):
        return op.LeakyRelu(x, alpha=float(constant(alpha).item()))


class CancelRequantize(pattern.RewriteRuleClassBase):
    """QuantizeLinear(DequantizeLinear(x)) with the same parameters -> x."""

    def pattern(self, op, x, s, z, t, w):
        return op.QuantizeLinear(op.DequantizeLinear(x, s, z, _outputs=["real"]), t, w, _outputs=["y"])

    def check(self, context, x, s, z, t, w, real, y):
        scales, points = [constant(s), constant(t)], [constant(z), constant(w)]
        if not is_plain(context, 10) or any(array is None for array in scales + points):
            return False
        if any(attributes(own).get(name) for own in (real, y) for name in ("block_size", "output_dtype", "precision")):
            return False
        if any(scale.dtype != np.float32 or not ((scale > 1e-30) & (scale < 1e30)).all() for scale in scales):
            return False
        if any(point.dtype not in (np.int8, np.uint8) for point in points):
            return False
        if on("requantize_same_type") and points[0].dtype != points[1].dtype:
            return False
        if on("requantize_same_scale") and not np.array_equal(*scales):
            return False
        if on("requantize_same_zero") and not np.array_equal(*points):
            return False
        same_axis = attributes(real).get("axis", 1) == attributes(y).get("axis", 1)
        return not on("requantize_same_axis") or scales[0].size == 1 or same_axis

    def rewrite(self, op, x, s, z, t, w, real, y):
        return op.Identity(x)


class TransposeBeforeDequantize(pattern.RewriteRuleClassBase):
    """Transpose(DequantizeLinear(x)) -> DequantizeLinear(Transpose(x)), which moves fewer bytes."""

    def pattern(self, op, x):
        return op.Transpose(op.DequantizeLinear(x, _allow_other_inputs=True, _outputs=["real"]), _outputs=["y"])

    def check(self, context, x, real, y):
        if not is_plain(context, 13) or x.dtype not in (Type.INT8, Type.UINT8, Type.INT32):
            return False
        if on("dequantize_default_perm") and not attributes(y).get("perm"):
            return False
        return not on("dequantize_blocks") or not attributes(real).get("block_size", 0)

    def rewrite(self, op, x, real, y):
        perm, kept = list(attributes(y)["perm"]), attributes(real)
        axis = kept.get("axis", 1)
        if on("dequantize_moves_axis") and -len(perm) <= axis < len(perm):
            kept["axis"] = perm.index(axis % len(perm))
        return op.DequantizeLinear(op.Transpose(x, perm=perm), *real.producer().inputs[1:], **kept)


class MergeUpsamplings(pattern.RewriteRuleClassBase):
    """Two nearest-neighbour Resizes by whole factors -> one Resize."""

    def pattern(self, op, x):
        inner = op.Resize(x, _allow_other_inputs=True, _outputs=["inner"])
        return op.Resize(inner, _allow_other_inputs=True, _outputs=["outer"])

    @staticmethod
    def repeats_pixels(value):
        scales, own = constant(inputs(value, 3)[2]), attributes(value)
        if scales is None or not scales.size or inputs(value, 4)[3] is not None or "axes" in own:
            return False
        if own.get("coordinate_transformation_mode") != "asymmetric":
            return False
        if on("resize_nearest") and own.get("mode", "nearest") != "nearest":
            return False
        if on("resize_rounds_down") and own.get("nearest_mode") != "floor":
            return False
        return not on("resize_whole_factors") or bool(((scales >= 1) & (scales == np.floor(scales))).all())

    def check(self, context, x, inner, outer):
        return is_plain(context, 13) and self.repeats_pixels(inner) and self.repeats_pixels(outer)

    def rewrite(self, op, x, inner, outer):
        scales = constant(inputs(inner, 3)[2]) * constant(inputs(outer, 3)[2])
        return op.Resize(x, None, literal(op, scales, np.float32), **attributes(outer))


transpose_into_gemm = TransposeIntoGemm.rule()
bias_into_conv = BiasIntoConv.rule()
scale_into_conv_transpose = ScaleIntoConvTranspose.rule()
pad_into_average_pool = PadIntoAveragePool.rule()
mean_to_global_pool = MeanToGlobalPool.rule()
merge_reduce_sums = MergeReduceSums.rule()
bias_into_layer_norm = BiasIntoLayerNorm.rule()
reshape_to_flatten = ReshapeToFlatten.rule()
cancel_squeeze_unsqueeze = CancelSqueezeUnsqueeze.rule()
merge_slices = MergeSlices.rule()
flatten_concats = FlattenConcats.rule()
gather_to_slice = GatherToSlice.rule()
tile_to_expand = TileToExpand.rule()
merge_pads = MergePads.rule()
compare_before_cast = CompareBeforeCast.rule()
drop_clip_after_sigmoid = DropClipAfterSigmoid.rule()
where_to_leaky_relu = WhereToLeakyRelu.rule()
cancel_requantize = CancelRequantize.rule()
transpose_before_dequantize = TransposeBeforeDequantize.rule()
merge_upsamplings = MergeUpsamplings.rule()

GUARDS = {
    "transpose_into_gemm": ["gemm_operand_twice", "gemm_perm_swaps", "gemm_own_trans_a"],
    "bias_into_conv": ["conv_own_bias", "conv_bias_rank", "conv_bias_axis", "conv_bias_scalar"],
    "scale_into_conv_transpose": ["deconv_weights_overridable", "deconv_group", "deconv_bias_scaled"],
    "pad_into_average_pool": ["pool_ceil_mode", "pool_own_pads", "pool_counts_pads"],
    "mean_to_global_pool": ["mean_keepdims", "mean_float", "mean_spatial_axes"],
    "merge_reduce_sums": ["sums_empty_axes", "sums_inner_keepdims", "sums_outer_keepdims"],
    "bias_into_layer_norm": ["norm_own_bias", "norm_bias_shape", "norm_keeps_epsilon"],
    "reshape_to_flatten": ["flatten_old_types", "flatten_allowzero", "flatten_keeps_batch"],
    "cancel_squeeze_unsqueeze": ["unsqueeze_axes_overridable", "squeeze_same_axes"],
    "merge_slices": ["slices_negative_axes", "slices_disjoint_axes", "slices_keep_steps"],
    "flatten_concats": ["concat_inner_twice", "concat_same_axis"],
    "gather_to_slice": ["gather_vector", "gather_wraps_around", "gather_consecutive", "gather_up_to_last"],
    "tile_to_expand": ["expand_exists", "tile_open_size", "tile_unit_size"],
    "merge_pads": ["pads_axes_input", "pads_both_constant", "pads_crop", "pads_same_fill"],
    "compare_before_cast": ["less_same_source", "less_old_integers", "less_lossless_cast"],
    "drop_clip_after_sigmoid": ["clip_bounds_as_attributes", "clip_low_bound", "clip_high_bound"],
    "where_to_leaky_relu": ["leaky_float", "leaky_adds_axes", "leaky_threshold"],
    "cancel_requantize": [
        "requantize_same_type",
        "requantize_same_scale",
        "requantize_same_zero",
        "requantize_same_axis",
    ],
    "transpose_before_dequantize": ["dequantize_default_perm", "dequantize_blocks", "dequantize_moves_axis"],
    "merge_upsamplings": ["resize_nearest", "resize_rounds_down", "resize_whole_factors"],
}
