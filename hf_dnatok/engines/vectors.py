"""The CPU's forms of the helpers in kernels/fields.py that are single instructions."""

from typing import Any

from hf_dnatok.runtime.jit import emit_prefetch, intrinsic
from hf_dnatok.runtime.numba_internals import emit_bounds_check


def _load(context: Any, builder: Any, signature: Any, values: Any, kind: Any, size: int) -> Any:
    """Emit an unaligned load of `size` bytes as the LLVM type `kind`, from `values[0][values[1]]` on."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    for index in (values[1], builder.add(values[1], values[1].type(size - 1))):
        emit_bounds_check(context, builder, index, array.nitems)
    return builder.load(builder.bitcast(builder.gep(array.data, [values[1]]), kind.as_pointer()), align=1)


@intrinsic
def eight_bytes(typing_context: Any, cells: Any, start: Any) -> Any:
    from numba import int64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(context, builder, signature, values, values[1].type, 8)

    return int64(cells, int64), generate


@intrinsic
def bytes_within(typing_context: Any, cells: Any, start: Any, low: Any, count: Any) -> Any:
    from llvmlite import ir
    from numba import int64, uint8, uint64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, index = ir.VectorType(ir.IntType(8), 64), ir.IntType(32)

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, 64)(None))

        shifted = builder.sub(_load(context, builder, signature, values, vector, 64), spread(values[2]))
        return builder.bitcast(builder.icmp_unsigned("<", shifted, spread(values[3])), values[1].type)

    return uint64(cells, int64, uint8, uint8), generate


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    from llvmlite import ir
    from numba import int64, uint64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return int64(uint64), generate


@intrinsic
def prefetch(typing_context: Any, table: Any, index: Any) -> Any:
    from numba import int64, void

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(table)(context, builder, values[0])
        emit_prefetch(builder, builder.gep(array.data, [values[1]]), for_writing=False)

    return void(table, int64), generate


INTRINSICS = {
    "prefetch": prefetch,
    "eight_bytes": eight_bytes,
    "bytes_within": bytes_within,
    "lowest_bit": lowest_bit,
}
