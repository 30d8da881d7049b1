"""Differentiable operations, each defined once for torch and JAX.

An operation takes its input arrays, which all have the same batch axes, and then hashable
parameters. It must accept further leading batch axes, which is how ``vmap`` reaches it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from steadysvd._backends import get_backend
from steadysvd._core.results import SVD, Eigenpairs

type Arrays = Sequence[Any]

PRIMITIVES: list["Primitive"] = []
#: Each is called with every primitive that is defined after its backend was loaded.
REGISTRATION_HOOKS: list[Callable[["Primitive"], None]] = []


class ArraySpec(NamedTuple):
    """An output's shape and dtype. ``input`` and ``real`` refer to the first input's dtype."""

    shape: tuple[int, ...]
    dtype: Literal["input", "real", "bool", "int8", "int64"] = "input"


def _save_all(inputs: Arrays, outputs: Arrays, *parameters: Any) -> Arrays:
    return *inputs, *outputs


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation with a derivative of its own. In torch it is ``torch.ops.steadysvd.NAME``.

    Attributes
    ----------
    name, signature
        The signature is in torch's notation: ``"(Tensor a, int? k) -> (Tensor, Tensor)"``.
    get_output_specs
        ``(*inputs, *parameters)`` gives an :class:`ArraySpec` for each output.
    compute
        ``(*inputs, *parameters)``, on NumPy arrays, gives a tuple of new arrays. One more item
        may follow them: the *details*, which only an eager caller receives.
    compute_on_device
        The same on tensors. It serves accelerators, with 64-bit mode on in JAX, and every device
        if ``compute`` is None. Without it, inputs are copied to the host.
    vjp
        ``(saved, cotangents, *parameters)`` gives each input's gradient, conjugated as in torch.
        None stands for zero in both. It is linear in the cotangents, so its transpose serves
        forward mode, and is made of differentiable array API operations. Without it, the
        outputs are constants.
    save
        ``(inputs, outputs, *parameters)`` selects ``saved``: by default inputs, then outputs.
    checked_vjp
        Replaces ``vjp`` in reverse mode, and may reject cotangents.
    is_partial
        ``(*parameters)`` says whether ``compute`` may iterate for a few components, which outweighs
        any other reason to solve a matrix on the CPU by ``compute_on_device``.
    vjp_on_host
        A quicker ``vjp`` on NumPy arrays, for torch's eager backward pass. It may return None.
    check_tangents
        ``(saved, input_tangents, output_tangents, *parameters)`` gives the output tangents of
        forward mode, with NaN for those that cannot be relied on.
    """

    name: str
    signature: str
    get_output_specs: Callable[..., Sequence[ArraySpec]]
    compute: Callable[..., Arrays] | None = None
    compute_on_device: Callable[..., Arrays] | None = None
    vjp: Callable[..., Arrays] | None = None
    save: Callable[..., Arrays] = _save_all
    checked_vjp: Callable[..., Arrays] | None = None
    is_partial: Callable[..., bool] = lambda *parameters: False
    vjp_on_host: Callable[..., Arrays | None] | None = None
    check_tangents: Callable[..., Arrays] | None = None

    def __post_init__(self) -> None:
        PRIMITIVES.append(self)
        for register in REGISTRATION_HOOKS:
            register(self)

    @property
    def input_count(self) -> int:
        return self.signature.partition("->")[0].count("Tensor")

    def __call__(self, *args: Any) -> Arrays:
        """Return the tuple of outputs."""
        return self.call_with_details(*args)[0]

    def call_with_details(self, *args: Any) -> tuple[Arrays, Any]:
        return get_backend(args[0]).apply_primitive(self, *args)

    def split_result(self, result: Arrays) -> tuple[Arrays, Any]:
        """Split what a compute function returned into its outputs and its details."""
        count = self.signature.partition("->")[2].count("Tensor")
        return tuple(result[:count]), result[count] if len(result) > count else None


class Composite(NamedTuple):
    """A function of one matrix or batch that has a quicker definition for NumPy arrays.

    All three fields take ``(a, *parameters)``. ``compute`` serves data on the host that is not
    differentiated. ``compose`` builds the same array from primitives and array API operations.
    """

    compute: Callable[..., Any]
    compose: Callable[..., Any]
    get_output_spec: Callable[..., ArraySpec]


def convert_result(result: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply ``convert`` to each NumPy array or scalar of a result, keeping its structure."""
    if isinstance(result, np.ndarray | np.generic):
        return convert(np.asarray(result))
    if not isinstance(result, tuple | list):
        return result
    fields = [convert_result(field, convert) for field in result]
    if isinstance(result, list):
        return fields
    converted = tuple.__new__(type(result), fields)
    if isinstance(result, SVD | Eigenpairs):
        for name, value in vars(result).items():
            setattr(converted, name, convert(value) if isinstance(value, np.ndarray) else value)
    return converted
