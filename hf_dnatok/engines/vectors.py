"""The operations of kernels/simd.py as LLVM's portable vector instructions, on the type of vector_type.py.

LLVM compiles them for any processor, and uses several instructions where it has no single one.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from hf_dnatok.engines.base import Rebuilder
from hf_dnatok.engines.vector_type import convert, integer, shuffle, vector_class, vector_of
from hf_dnatok.kernels import fields, simd
from hf_dnatok.runtime.jit import Deferred, inlined
from hf_dnatok.runtime.numba_internals import cpu_features, emit_bounds_check
from hf_dnatok.runtime.threads import imported

# The names of x86's permutes, by the lanes of the table and their bits.
_PERMUTES = {(64, 8): "permvar.qi", (128, 8): "vpermi2var.qi", (32, 32): "vpermi2var.d"}
# Shuffles of two vectors of 16 words: the low or high pairs of each four in turn, and the even or odd fours.
_INTERLEAVED = [[j & 12 | half | j >> 1 & 1 | (j & 1) << 4 for j in range(16)] for half in (0, 2)]
_ALTERNATE = [[j for j in range(32) if j & 4 == odd] for odd in (0, 4)]

INSTRUCTIONS: dict[Callable[..., Any], Any] = {}  # for each function of kernels/simd.py


@functools.cache
def has_vectors() -> bool:
    """Return whether the processor that this process compiles for can permute 64 bytes in one instruction."""
    return "+avx512vbmi" in cpu_features()


def _replaces(function: Callable[..., Any]) -> Callable[[Any], None]:
    """Register the decorated definition of a Numba intrinsic as the CPU's form of `function`."""

    def make(definition: Any) -> Any:
        vector_class()  # Numba must know the operators before it starts on a function that uses them
        return imported("numba.extending").intrinsic(prefer_literal=True)(definition)

    return lambda definition: INSTRUCTIONS.update({function: Deferred(lambda: make(definition))})


def _address(context: Any, builder: Any, array: Any, start: Any, kind: Any, count: Any = None) -> Any:
    """Emit a pointer to a vector at `array[start]`, of which `count` lanes are used, or else all."""
    if context.enable_boundscheck:
        lanes = start.type(kind.lanes)
        if count is not None:
            lanes = builder.select(builder.icmp_signed("<", count, lanes), count, lanes)
        with builder.if_then(builder.icmp_signed("!=", lanes, lanes.type(0))):
            for index in (start, builder.add(start, builder.sub(lanes, lanes.type(1)))):
                emit_bounds_check(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [start]), kind.llvm.as_pointer())


def _array(context: Any, builder: Any, signature: Any, values: Any, number: int = 0) -> Any:
    """Return the fields of the array that is an intrinsic's argument of that number."""
    return context.make_array(signature.args[number])(context, builder, values[number])


def _first_lanes(builder: Any, lanes: int, count: Any) -> Any:
    """Emit a mask of the first `count` lanes."""
    vector = vector_of(imported("numba").uint8, lanes).llvm
    least = builder.select(builder.icmp_unsigned("<", count, count.type(lanes)), count, count.type(lanes))
    first = builder.insert_element(vector(None), builder.trunc(least, vector.element), integer(32)(0))
    return builder.icmp_unsigned("<", vector([*range(lanes)]), shuffle(builder, first, first, [0] * lanes))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's own functions."""
    form = imported("llvmlite.ir").FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=form), arguments)


def _masked(operation: str, kind: Any) -> str:
    return f"llvm.masked.{operation}.v{kind.lanes}{kind.llvm.element}.p0"


@_replaces(simd.lane_numbers)
def _lane_numbers(typing_context: Any) -> Any:
    kind = vector_of(imported("numba").uint8, simd.BLOCK)
    return kind(), lambda *_: kind.llvm([*range(kind.lanes)])


@_replaces(simd.load)
def _load(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    kind = vector_of(array.dtype, lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _address(context, builder, _array(context, builder, signature, values), values[1], kind), align=1
        )

    return kind(array, imported("numba").int64, lanes), generate


@_replaces(simd.load_part)
def _load_part(typing_context: Any, array: Any, start: Any, lanes: Any, count: Any) -> Any:
    kind, int64 = vector_of(array.dtype, lanes), imported("numba").int64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(
            context, builder, _array(context, builder, signature, values), values[1], kind, values[3]
        )
        mask = _first_lanes(builder, kind.lanes, values[3])
        return _call(
            builder, _masked("load", kind), kind.llvm, address, integer(32)(1), mask, kind.llvm(None)
        )

    return kind(array, int64, lanes, int64), generate


@_replaces(simd.store)
def _store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    kind, numba = vector_of(array.dtype, vector.lanes), imported("numba")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, _array(context, builder, signature, values), values[1], kind)
        builder.store(convert(context, builder, values[2], vector, kind), address, align=1)

    return numba.void(array, numba.int64, vector), generate


@_replaces(simd.store_part)
def _store_part(typing_context: Any, array: Any, start: Any, vector: Any, count: Any) -> Any:
    kind, numba = vector_of(array.dtype, vector.lanes), imported("numba")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(
            context, builder, _array(context, builder, signature, values), values[1], kind, values[3]
        )
        cells, mask = (
            convert(context, builder, values[2], vector, kind),
            _first_lanes(builder, kind.lanes, values[3]),
        )
        _call(
            builder,
            _masked("store", kind),
            imported("llvmlite.ir").VoidType(),
            cells,
            address,
            integer(32)(1),
            mask,
        )

    return numba.void(array, numba.int64, vector, numba.int64), generate


@_replaces(simd.spread)
def _spread(typing_context: Any, value: Any, lanes: Any) -> Any:
    kind = vector_of(imported("numba").types.unliteral(value), lanes)
    return kind(value, lanes), lambda context, builder, _, values: convert(
        context, builder, values[0], value, kind
    )


@_replaces(simd.cast)
def _cast(typing_context: Any, vector: Any, dtype: Any) -> Any:
    kind = vector_of(dtype.instance_type, vector.lanes)
    return kind(vector, dtype), lambda context, builder, _, values: convert(
        context, builder, values[0], vector, kind
    )


@_replaces(simd.reinterpret)
def _reinterpret(typing_context: Any, vector: Any, dtype: Any) -> Any:
    kind = vector_of(
        dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth
    )
    return kind(vector, dtype), lambda context, builder, _, values: builder.bitcast(values[0], kind.llvm)


@_replaces(simd.head)
def _head(typing_context: Any, vector: Any, lanes: Any) -> Any:
    kind = vector_of(vector.dtype, lanes)
    return kind(vector, lanes), lambda context, builder, _, values: shuffle(
        builder, values[0], values[0], range(kind.lanes)
    )


@_replaces(simd.lane_of)
def _lane_of(typing_context: Any, vector: Any, number: Any) -> Any:
    int64 = imported("numba").int64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_bounds_check(context, builder, values[1], values[1].type(vector.lanes))
        return context.cast(builder, builder.extract_element(*values), vector.dtype, int64)

    return int64(vector, int64), generate


@_replaces(simd.permute)
def _permute(typing_context: Any, table: Any, indices: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (cells, found), lanes = values, indices.lanes
        # LLVM has no portable permute. It can find one in the loop below, but its other rewrites hide it.
        if has_vectors() and (name := _PERMUTES.get((table.lanes, table.dtype.bitwidth))):
            low, *high = (
                shuffle(builder, cells, cells, range(i, i + lanes)) for i in range(0, table.lanes, lanes)
            )
            return _call(builder, f"llvm.x86.avx512.{name}.512", indices.llvm, low, found, *high)
        wrapped = builder.and_(found, indices.llvm([table.lanes - 1] * lanes))
        for lane in map(integer(32), range(lanes)):
            value = builder.extract_element(cells, builder.extract_element(wrapped, lane))
            found = builder.insert_element(found, value, lane)
        return found

    return indices(table, indices), generate


def _look_up(context: Any, builder: Any, table: Any, indices: Iterator[Any], kind: Any) -> Any:
    """Emit a load for each lane. Gather instructions are slower on Zen 4 and 5, by up to a third."""
    found = kind.llvm(None)
    for lane, narrow in enumerate(indices):
        index = builder.zext(narrow, table.nitems.type)
        emit_bounds_check(context, builder, index, table.nitems)
        found = builder.insert_element(
            found, builder.load(builder.gep(table.data, [index])), integer(32)(lane)
        )
    return found


@_replaces(simd.gather)
def _gather(typing_context: Any, table: Any, indices: Any) -> Any:
    kind = vector_of(table.dtype, indices.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = (builder.extract_element(values[1], integer(32)(lane)) for lane in range(kind.lanes))
        return _look_up(context, builder, _array(context, builder, signature, values), lanes, kind)

    return kind(table, indices), generate


@_replaces(simd.gather_stored)
def _gather_stored(typing_context: Any, table: Any, indices: Any, start: Any) -> Any:
    kind, words = vector_of(table.dtype, simd.WORDS), vector_of(indices.dtype, simd.WORDS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = _address(context, builder, _array(context, builder, signature, values, 1), values[2], words)
        first = builder.bitcast(stored, integer(32).as_pointer())
        # LLVM leaves atomic loads alone. It could replace plain ones by the slower moves of `gather`.
        lanes = (
            builder.load_atomic(builder.gep(first, [integer(32)(i)]), "monotonic", 4)
            for i in range(kind.lanes)
        )
        return _look_up(context, builder, _array(context, builder, signature, values), lanes, kind)

    return kind(table, indices, imported("numba").int64), generate


@_replaces(simd.transpose)
def _transpose(
    typing_context: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, to_stride: Any
) -> Any:
    numba, size = imported("numba"), simd.WORDS
    words = vector_of(numba.int32, size).llvm.as_pointer()

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def addresses(number: int) -> Iterator[Any]:
            array, dtype = _array(context, builder, signature, values, number), signature.args[number].dtype
            for i in map(integer(64), range(size)):
                at = builder.add(values[number + 1], builder.mul(values[number + 2], i))
                kind = vector_of(dtype, 8 * simd.BLOCK // dtype.bitwidth)
                yield builder.bitcast(_address(context, builder, array, at, kind), words)

        rows = [builder.load(address, align=1) for address in addresses(0)]
        for _ in range(2):  # within each 16 bytes of four rows, where processors shuffle fastest
            rows = [
                shuffle(
                    builder, rows[i & 12 | i >> 1 & 1], rows[i & 12 | i >> 1 & 1 | 2], _INTERLEAVED[i & 1]
                )
                for i in range(size)
            ]
        for _ in range(2):  # then those 16 bytes as a whole, among every fourth row
            rows = [
                shuffle(
                    builder, rows[i & 3 | (i & 4) << 1], rows[i & 3 | (i & 4) << 1 | 4], _ALTERNATE[i >> 3]
                )
                for i in range(size)
            ]
        for row, address in zip(rows, addresses(3), strict=True):
            builder.store(row, address, align=1)

    return numba.void(source, numba.int64, numba.int64, target, numba.int64, numba.int64), generate


@_replaces(simd.where)
def _where(typing_context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], convert(context, builder, values[2], other, chosen))

    return chosen(mask, chosen, other), generate


@_replaces(simd.bits_of)
def _bits_of(typing_context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], integer(mask.lanes)), integer(64))

    return imported("numba").uint64(mask), generate


@_replaces(simd.lowest_bit)
def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    numba = imported("numba")
    return numba.int64(numba.uint64), lambda context, builder, _, values: builder.cttz(
        values[0], integer(1)(0)
    )


@_replaces(simd.prefetch)
def _prefetch(typing_context: Any, table: Any, index: Any) -> Any:
    numba = imported("numba")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ir, address, number = imported("llvmlite.ir"), integer(8).as_pointer(), integer(32)
        form = ir.FunctionType(ir.VoidType(), [address, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address], form)
        cell = builder.gep(context.make_array(table)(context, builder, values[0]).data, [values[1]])
        for_reading, keep_close, is_data = map(number, (0, 3, 1))
        builder.call(function, [builder.bitcast(cell, address), for_reading, keep_close, is_data])

    return numba.void(table, numba.int64), generate


# For compiled functions that are not kernels, and so pass through no engine's `Rebuilder`.
lowest_bit, prefetch = INSTRUCTIONS[simd.lowest_bit], INSTRUCTIONS[simd.prefetch]
bytes_within = Rebuilder(inlined, INSTRUCTIONS)(fields.bytes_within)
