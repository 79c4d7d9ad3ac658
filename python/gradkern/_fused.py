"""Convolutions with a norm and an activation before them, and a residual, an activation and the
next norm's moments after them."""

from typing import Any, NamedTuple, Unpack

from gradkern import _activation
from gradkern._call import A, Array, Gradients, Outs, Wanted, gradients, several
from gradkern._params import Activation, FusedParams, Moments, PerAxis


class Prologue(NamedTuple):
    """A convolution reads activation((x - mean) / sqrt(variance + eps) * scale + shift), and its
    padding stays zero. Without `moments` there is no norm, and only the activation applies."""

    moments: Any = None  #: [N, groups, 2], or [1, C, 2] for batch norm
    scale: Any = None
    shift: Any = None
    activation: Activation | None = None
    eps: float = 1e-5
    #: Whether the moments are those of x, so that its gradient has theirs. By default they are,
    #: unless in `gradkern.torch` x requires a gradient and they do not, like running statistics.
    training: bool | None = None


def fusion_keywords(operation: str, prologue: Prologue | None, params: Any) -> dict[str, Any]:
    prologue = checked_prologue(operation, prologue)
    terms = prologue._asdict()
    if misplaced := sorted((terms.keys() - {"activation"}) & params.keys()):
        raise TypeError(f"{operation}: {misplaced[0]} is no argument, but a part of the Prologue")
    terms["training"] = prologue.training is None or prologue.training
    terms["prologue"], terms["prologue_parameters"] = _activation.spell_out(
        operation, prologue.activation
    )
    return {**terms, **params, **_activation.keywords(operation, params.get("activation"))}


def checked_prologue(operation: str, prologue: Prologue | None) -> Prologue:
    if prologue is None:
        return Prologue()
    if not isinstance(prologue, Prologue):
        raise TypeError(
            f"{operation}: prologue is a {type(prologue).__name__}, but must be a Prologue"
        )
    for name, term in zip(("moments", "scale", "shift"), prologue[:3], strict=True):
        if isinstance(term, (str, tuple, list, int, float)):
            raise TypeError(
                f"{operation}: the Prologue's {name} is {term!r}, but must be an array or None. "
                "An activation needs its keyword, as in Prologue(moments, activation='relu')"
            )
    return prologue


def forward(operation: str, out: Any, preactivation: bool, /, **arguments: Any) -> Any:
    wanted = [True, arguments["moments_for"] is not None, preactivation]
    count = sum(wanted)
    if count > 1 and out is not None and not (isinstance(out, tuple | list) and len(out) == count):
        raise ValueError(f"{operation}: out must be a tuple with an entry for each of {count}")
    given = iter([out] * count if count == 1 or out is None else out)
    outs = [next(given) if wish else None for wish in wanted]
    results = [x for x in several(operation, 3, outs, wanted, **arguments) if x is not None]
    return results[0] if count == 1 else tuple(results)


def backward(operation: str, out: Outs[A], wanted: Wanted, /, **arguments: Any) -> Gradients:
    given = [True] * 3 + [arguments.get(x) is not None for x in ("residual", "scale", "shift")]
    arguments.pop("residual", None)  # whose values no gradient needs
    return gradients(operation, given, (4, 5), out, wanted, **arguments)


def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    prologue: Prologue | None = None,
    moments_for: Moments | None = None,
    return_preactivation: bool = False,
    out: Any = None,
    **params: Unpack[FusedParams],
) -> Any:
    """y = activation(conv(prologue(x), w) + bias + residual).

    It takes `residual`, `activation`, and the keywords of `conv` but `clamp` and `accumulate`. The
    result is y, or a tuple in which these follow it: the moments of y, if `moments_for` is
    "instance", "batch" or a number of groups; and on request the activation's argument.
    """
    arrays = {"x": x, "w": w, "bias": bias, "moments_for": moments_for}
    keywords = fusion_keywords("fused_conv", prologue, params)
    return forward("fused_conv", out, return_preactivation, **arrays, **keywords)


def fused_conv_backward(
    dy: A,
    x: Array,
    w: Array,
    y: Array | None = None,
    *,
    prologue: Prologue | None = None,
    preactivation: Array | None = None,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[FusedParams],
) -> Gradients:
    """Gradients of `fused_conv` for x, w, bias, residual, scale and shift; by default the last
    three only if they are given.

    The activation's slope comes from the `preactivation`. For a clamp, or a leaky ReLU whose slope
    is not negative, y serves as well.
    """
    arrays = {"dy": dy, "x": x, "w": w, "y": y, "preactivation": preactivation}
    keywords = fusion_keywords("fused_conv_backward", prologue, params)
    return backward("fused_conv_backward", out, wanted, **arrays, **keywords)


def fused_conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    output_padding: PerAxis | None = None,
    prologue: Prologue | None = None,
    moments_for: Moments | None = None,
    return_preactivation: bool = False,
    out: Any = None,
    **params: Unpack[FusedParams],
) -> Any:
    """`fused_conv`, around `conv_transpose`."""
    arrays = {"x": x, "w": w, "bias": bias, "moments_for": moments_for}
    keywords = fusion_keywords("fused_conv_transpose", prologue, params)
    keywords["output_padding"] = output_padding
    return forward("fused_conv_transpose", out, return_preactivation, **arrays, **keywords)


def fused_conv_transpose_backward(
    dy: A,
    x: Array,
    w: Array,
    y: Array | None = None,
    *,
    prologue: Prologue | None = None,
    preactivation: Array | None = None,
    out: Outs[A] = None,
    wanted: Wanted = None,
    **params: Unpack[FusedParams],
) -> Gradients:
    """Gradients of `fused_conv_transpose`, as `fused_conv_backward` gives them."""
    arrays = {"dy": dy, "x": x, "w": w, "y": y, "preactivation": preactivation}
    keywords = fusion_keywords("fused_conv_transpose_backward", prologue, params)
    return backward("fused_conv_transpose_backward", out, wanted, **arrays, **keywords)
