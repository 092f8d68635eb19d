"""Wrap a numba kernel that returns a value and its gradient as a PyTensor operation."""

import inspect
import zlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar, cast

from popstudy.inference.sampling.backend import pt, pytensor, register_numba_kernel


class GradientOp(pytensor.graph.Op):
    """An operation on a vector, a scalar, any further vector parameters, and then data.

    A subclass's `kernel` returns one array: the value, its derivative in the scalar, and its
    gradient in each vector.
    """

    __props__ = ()
    kernel: ClassVar[Any]
    parameter_count: ClassVar[int]  # the number of leading inputs that have gradients
    inlined_modules: ClassVar[tuple[ModuleType, ...]] = ()  # with code that `kernel` compiles in

    def evaluate(self, *inputs: Any) -> Any:
        """Return the symbolic value, which is the only differentiable entry of the output."""
        return cast(Any, self(*inputs))[0]

    def make_node(self, *inputs: Any) -> Any:
        """Apply the operation to symbolic inputs."""
        return pytensor.graph.Apply(self, [pt.as_tensor(x) for x in inputs], [pt.dvector()])

    def perform(self, node: Any, inputs: Sequence[Any], outputs: Any) -> None:
        """Run the kernel in a graph that numba has not compiled."""
        outputs[0][0] = self.kernel(*inputs)

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Any) -> list[Any]:
        """Return the gradients of the value."""
        scaled, count = cotangents[0][0] * outputs[0], self.parameter_count
        gradients, start = list[Any](), 2
        for vector in [inputs[0], *inputs[2:count]][:-1]:
            stop = start + vector.shape[0]
            gradients, start = [*gradients, scaled[start:stop]], stop
        first, *further = *gradients, scaled[start:]
        undefined = [pytensor.gradient.grad_undefined(self, *item) for item in enumerate(inputs)]
        return [first, scaled[1], *further, *undefined[count:]]


@register_numba_kernel(GradientOp)
def _get_kernel(op: GradientOp, **_: Any) -> tuple[Any, int]:
    # PyTensor caches a copy of the kernel, so the version must change whenever its source does.
    source = "".join(map(inspect.getsource, [op.kernel.py_func, *op.inlined_modules]))
    return op.kernel, zlib.crc32(source.encode())
