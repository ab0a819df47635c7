"""A Numba type for LLVM's vectors, with its operators and casts. Numba is imported at the first use."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from hf_dnatok.runtime.threads import imported

# The methods of llvmlite's builder. `>>` is `ashr` on signed lanes.
_ARITHMETIC = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}
_COMPARISONS = {operator.lt: "<", operator.eq: "==", operator.ne: "!="}


@functools.cache
def vector_class() -> Any:
    """Define the Numba type of vectors and its operators, and return the class."""
    ir, types, extending = imported("llvmlite.ir"), imported("numba").types, imported("numba.extending")

    class VectorType(types.Type):  # type: ignore[name-defined]
        def __init__(self, dtype: Any, lanes: int) -> None:
            self.dtype, self.lanes = dtype, lanes
            self.is_integer = isinstance(dtype, types.Integer)  # floats can only be moved, as their bits
            self.llvm = ir.VectorType(ir.IntType(getattr(dtype, "bitwidth", 1)), lanes)
            super().__init__(f"Vector({dtype}, {lanes})")

    @extending.register_model(VectorType)
    class VectorModel(extending.models.PrimitiveModel):  # type: ignore[name-defined]
        def __init__(self, manager: Any, kind: Any) -> None:
            super().__init__(manager, kind, kind.llvm)

    def define(operation: Any) -> None:
        def result(left: Any, right: Any) -> Any:
            is_vector = isinstance(left, VectorType) and left.is_integer
            if is_vector and (right == left or isinstance(right, types.Integer)):
                return VectorType(types.boolean, left.lanes) if operation in _COMPARISONS else left
            return None

        extending.type_callable(operation)(lambda context: result)
        for right in (VectorType, types.Integer):
            extending.lower_builtin(operation, VectorType, right)(functools.partial(_operate, operation))

    for operation in (*_ARITHMETIC, *_COMPARISONS):
        define(operation)
    return VectorType


def vector_of(dtype: Any, lanes: Any) -> Any:
    """Return a type of vector. `lanes` is a number, or the type that Numba gives to a constant."""
    return vector_class()(dtype, getattr(lanes, "literal_value", lanes))


def integer(bits: int) -> Any:
    """Return LLVM's type for integers of that many bits."""
    return imported("llvmlite.ir").IntType(bits)


def shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    """Emit a vector of the given lanes of two others, which are numbered as if they lay end to end."""
    return builder.shuffle_vector(left, right, type(left.type)(integer(32), len(lanes))([*lanes]))


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit the cast of a number or a vector, of the Numba type `source`, to the type of vector `target`."""
    if not isinstance(source, vector_class()):
        number = builder.bitcast(context.cast(builder, value, source, target.dtype), target.llvm.element)
        first = builder.insert_element(target.llvm(None), number, integer(32)(0))
        return shuffle(builder, first, first, [0] * target.lanes)
    if target != source and not (target.is_integer and source.is_integer):
        raise TypeError(f"{source} cannot be cast to {target}")
    if target.llvm == source.llvm:
        return value
    if target.llvm.element.width < source.llvm.element.width:
        return builder.trunc(value, target.llvm)
    return (builder.sext if source.dtype.signed else builder.zext)(value, target.llvm)


def _operate(operation: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, other = signature.args
    signed = kind.dtype.signed
    operands = values[0], convert(context, builder, values[1], other, kind)
    if operation in _COMPARISONS:
        return (builder.icmp_signed if signed else builder.icmp_unsigned)(_COMPARISONS[operation], *operands)
    return getattr(builder, "ashr" if signed and operation is operator.rshift else _ARITHMETIC[operation])(
        *operands
    )
