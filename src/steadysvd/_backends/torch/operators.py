"""Each primitive as ``torch.ops.steadysvd.NAME``, with both modes of autograd and ``vmap``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from steadysvd._backends.primitive import Arrays, Primitive, convert_result
from steadysvd._backends.torch import state

OPERATORS: dict[str, "Operator"] = {}

#: A larger matrix wakes NumPy's BLAS threads, which then spin through torch's backward pass.
_MAX_SERIAL_WORK = 96**3


def register_primitive(primitive: Primitive) -> None:
    OPERATORS[primitive.name] = Operator(primitive)


def apply_function(name: str, *args: Any) -> Any:
    """Call an operator as a ``Function``. The last argument is its outputs, if they are known."""
    return OPERATORS[name].function.apply(*args)


def call_on_host(function: Callable[..., Any], *args: Any) -> Any:
    """Call a NumPy function on tensors. Its result goes to the device of the first."""
    result = function(*[x.numpy(force=True) if isinstance(x, Tensor) else x for x in args])
    if args[0].is_cpu:
        return convert_result(result, torch.from_numpy)
    return convert_result(result, lambda array: torch.from_numpy(array).to(args[0].device))


class Operator:
    """A primitive, registered with torch."""

    def __init__(self, primitive: Primitive) -> None:
        self.primitive, self.name = primitive, primitive.name
        self.input_count, self.is_differentiable = primitive.input_count, primitive.vjp is not None
        self.function = _create_function(self)

        qualified_name = f"steadysvd::{self.name}"
        torch.library.define(qualified_name, primitive.signature)
        self.overload = getattr(torch.ops.steadysvd, self.name).default
        torch.library.impl(qualified_name, "default", self._run_kernel)
        torch.library.register_fake(qualified_name, self._allocate_outputs)
        torch.library.register_vmap(qualified_name, self._run_batched)
        if self.is_differentiable:
            torch.library.register_autograd(qualified_name, self.backward, setup_context=self.save)

    def apply(self, *args: Any) -> tuple[Arrays, Any]:
        """Return the outputs, and the details if the call is eager."""
        inputs, parameters = args[: self.input_count], args[self.input_count :]
        outputs = details = None
        if not (state.is_traced() or inputs[0].is_meta):
            is_differentiated = self.is_differentiable and state.requires_gradient(*inputs)
            constants = [x.detach() for x in inputs]
            outputs, details = self._compute(constants, parameters, is_differentiated)
            if not is_differentiated:
                return outputs, details
        elif not self.is_differentiable:
            return _as_tuple(self.overload(*[x.detach() for x in inputs], *parameters)), None
        elif not (state.is_transformed() or state.is_forward_mode()):
            return _as_tuple(self.overload(*args)), None
        # An operator's own autograd serves neither torch.func nor forward mode.
        if torch.compiler.is_dynamo_compiling():
            from steadysvd._backends.torch import opaque

            return _as_tuple(opaque.apply_function(self.name, *args, None)), None
        return _as_tuple(apply_function(self.name, *args, outputs)), details

    def _compute(
        self, inputs: Arrays, parameters: Arrays, is_differentiated: bool = False
    ) -> tuple[Arrays, Any]:
        primitive, first = self.primitive, inputs[0]
        avoids_blas = is_differentiated and not primitive.is_partial(*parameters)
        is_host = is_solved_on_host(first, avoids_blas) or 0 in first.shape
        if primitive.compute and (is_host or not primitive.compute_on_device):
            return primitive.split_result(call_on_host(primitive.compute, *inputs, *parameters))
        assert primitive.compute_on_device
        with state.disable_autocast(first):
            return primitive.split_result(primitive.compute_on_device(*inputs, *parameters))

    def _run_kernel(self, *args: Any) -> Any:
        outputs, _ = self._compute(args[: self.input_count], args[self.input_count :])
        # A compiled graph relies on the strides of the fake outputs.
        return _unpack_single([x.resolve_conj().contiguous() for x in outputs])

    def _allocate_outputs(self, *args: Any) -> Any:
        first = args[0]
        dtypes = {"input": first.dtype, "real": first.dtype.to_real()}
        return _unpack_single(
            [
                first.new_empty(shape, dtype=dtypes.get(dtype) or getattr(torch, dtype))
                for shape, dtype in self.primitive.get_output_specs(*args)
            ]
        )

    def _run_batched(self, info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, int]:
        batches = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(args[: self.input_count], dims, strict=False)
        ]
        return self.overload(*batches, *args[self.input_count :]), 0

    def save(self, ctx: Any, inputs: Arrays, output: Any) -> None:
        outputs, ctx.parameters = _as_tuple(output), inputs[self.input_count :]
        ctx.output_forms = [(x.shape, x.dtype, x.device) for x in outputs]
        saved = self.primitive.save(inputs[: self.input_count], outputs, *ctx.parameters)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    def backward(self, ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors  # reading them is what detects a change in place
        gradients: Arrays = [None] * self.input_count
        vjp = self.primitive.checked_vjp or self.primitive.vjp
        if vjp and any(x is not None for x in cotangents):
            with state.disable_autocast(saved[0]):
                arguments = saved, cotangents, *ctx.parameters
                gradients = self._run_vjp_on_host(*arguments) or vjp(*arguments)
        resolved = [x.resolve_conj() if x is not None and x.is_conj() else x for x in gradients]
        return *resolved, *[None] * len(ctx.parameters)

    def _run_vjp_on_host(self, saved: Arrays, cotangents: Arrays, *parameters: Any) -> Any:
        vjp, is_recorded = self.primitive.vjp_on_host, torch.is_grad_enabled() or state.is_traced()
        if vjp is None or is_recorded or state.is_forward_mode() or not saved[0].is_cpu:
            return None
        try:
            arrays = [
                [x if x is None else x.numpy(force=True) for x in xs] for xs in (saved, cotangents)
            ]
        except RuntimeError:  # a cotangent under `vectorize=True`
            return None
        gradients = vjp(*arrays, *parameters)
        return gradients and convert_result(gradients, torch.from_numpy)

    def push_forward(self, ctx: Any, tangents: Sequence[Tensor | None]) -> Any:
        """Return the outputs' tangents. The VJP is linear, so its own VJP gives them."""
        if state.is_forward_mode_nested():  # torch would return zeros
            raise NotImplementedError("forward mode cannot be nested: use jacrev for one level")
        primitive = self.primitive
        used_tangents: list[Tensor] = []
        # With their tangents, a VJP that calls its own primitive would recurse without end.
        saved = [torch.autograd.forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        zeros = {
            index: torch.zeros(shape, dtype=dtype, device=device)
            for index, (shape, dtype, device) in enumerate(ctx.output_forms)
            if dtype.is_floating_point or dtype.is_complex
        }
        output_indices = range(len(ctx.output_forms))

        def pull_back(cotangents: dict[int, Tensor]) -> list[Tensor]:
            assert primitive.vjp
            gradients = primitive.vjp(
                saved, [*map(cotangents.get, output_indices)], *ctx.parameters
            )
            pairs = [(x, t) for x, t in zip(gradients, tangents, strict=False) if x is not None]
            used_tangents.extend(torch.zeros_like(x) if t is None else t for x, t in pairs)
            return [x for x, _ in pairs]

        with state.disable_autocast(saved[0]):
            (pushed,) = torch.func.vjp(pull_back, zeros)[1](used_tangents)
            outputs: Arrays = [*map(pushed.get, output_indices)]
            if primitive.check_tangents:
                outputs = primitive.check_tangents(saved, used_tangents, outputs, *ctx.parameters)
        return _unpack_single(outputs)


def _create_function(operator: Operator) -> Any:
    """Return the operator as an ``autograd.Function``, which transforms and forward mode need."""

    class Function(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*args: Any) -> Any:
            *arguments, outputs = args
            if outputs is None:
                return operator.overload(*arguments)
            return _unpack_single([x.detach() for x in outputs])

        @staticmethod
        def setup_context(ctx: Any, inputs: Arrays, output: Any) -> None:
            operator.save(ctx, inputs[:-1], output)

        @staticmethod
        def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
            return *operator.backward(ctx, *cotangents), None

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            return operator.push_forward(ctx, tangents)

    return type(operator.name.title().replace("_", ""), (Function,), {})


def is_solved_on_host(a: Tensor, avoids_blas: bool) -> bool:
    return state.is_on_host(a) and not (avoids_blas and _wakes_blas(a))


def _wakes_blas(a: Tensor) -> bool:
    """Return whether ``a`` is one large matrix on the CPU. A batch limits BLAS to one thread."""
    is_single = a.is_cpu and a.ndim >= 2 and a.numel() == a.shape[-2] * a.shape[-1]
    return is_single and a.numel() * min(a.shape[-2:]) > _MAX_SERIAL_WORK


def _as_tuple(output: Any) -> Arrays:
    return (output,) if isinstance(output, Tensor) else output


def _unpack_single(outputs: Arrays) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
