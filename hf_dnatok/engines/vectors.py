"""The operations of kernels/simd.py as LLVM's portable vector instructions, on a Numba type for vectors.

LLVM compiles them for any processor, and uses several instructions where it has no single one.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hf_dnatok.engines.base import Rebuilder
from hf_dnatok.kernels import fields, simd
from hf_dnatok.runtime.jit import Deferred, emit_prefetch, inlined
from hf_dnatok.runtime.numba_internals import cpu_features, emit_bounds_check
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
_PERMUTES = {(64, 8): "permvar.qi", (128, 8): "vpermi2var.qi", (32, 32): "vpermi2var.d"}  # by lanes and bits
_COMPARISONS = {operator.lt: "<", operator.eq: "==", operator.ne: "!="}
# Shuffles of two vectors of 16 words: the low or high pairs of each four in turn, and the even or odd fours.
_INTERLEAVED = [[j & 12 | half | j >> 1 & 1 | (j & 1) << 4 for j in range(16)] for half in (0, 2)]
_ALTERNATE = [[j for j in range(32) if j & 4 == odd] for odd in (0, 4)]

INSTRUCTIONS: dict[Callable[..., Any], Any] = {}  # for each function of kernels/simd.py


@functools.cache
def has_vectors() -> bool:
    """Return whether the processor that this process compiles for can permute 64 bytes in one instruction."""
    return "+avx512vbmi" in cpu_features()


@functools.cache
def _vector_class() -> Any:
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


def _vector(dtype: Any, lanes: Any) -> Any:
    """Return a type of vector. `lanes` is a number, or the type that Numba gives to a constant."""
    return _vector_class()(dtype, getattr(lanes, "literal_value", lanes))


def _replaces(function: Callable[..., Any]) -> Callable[[Any], None]:
    """Register the decorated definition of a Numba intrinsic as the CPU's form of `function`."""

    def make(definition: Any) -> Any:
        _vector_class()  # Numba must know the operators before it starts on a function that uses them
        return imported("numba.extending").intrinsic(prefer_literal=True)(definition)

    return lambda definition: INSTRUCTIONS.update({function: Deferred(lambda: make(definition))})


def _int(bits: int) -> Any:
    return imported("llvmlite.ir").IntType(bits)


def _shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    """Emit a vector of the given lanes of two others, which are numbered as if they lay end to end."""
    return builder.shuffle_vector(left, right, type(left.type)(_int(32), len(lanes))([*lanes]))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit the cast of a number or a vector, of the Numba type `source`, to the type of vector `target`."""
    if not isinstance(source, _vector_class()):
        number = builder.bitcast(context.cast(builder, value, source, target.dtype), target.llvm.element)
        first = builder.insert_element(target.llvm(None), number, _int(32)(0))
        return _shuffle(builder, first, first, [0] * target.lanes)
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
    operands = values[0], _convert(context, builder, values[1], other, kind)
    if operation in _COMPARISONS:
        return (builder.icmp_signed if signed else builder.icmp_unsigned)(_COMPARISONS[operation], *operands)
    return getattr(builder, "ashr" if signed and operation is operator.rshift else _ARITHMETIC[operation])(
        *operands
    )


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
    vector = _vector(imported("numba").uint8, lanes).llvm
    least = builder.select(builder.icmp_unsigned("<", count, count.type(lanes)), count, count.type(lanes))
    first = builder.insert_element(vector(None), builder.trunc(least, vector.element), _int(32)(0))
    return builder.icmp_unsigned("<", vector([*range(lanes)]), _shuffle(builder, first, first, [0] * lanes))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's own functions."""
    form = imported("llvmlite.ir").FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=form), arguments)


def _masked(operation: str, kind: Any) -> str:
    return f"llvm.masked.{operation}.v{kind.lanes}{kind.llvm.element}.p0"


@_replaces(simd.lane_numbers)
def _lane_numbers(typing_context: Any) -> Any:
    kind = _vector(imported("numba").uint8, simd.BLOCK)
    return kind(), lambda *_: kind.llvm([*range(kind.lanes)])


@_replaces(simd.load)
def _load(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    kind = _vector(array.dtype, lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _address(context, builder, _array(context, builder, signature, values), values[1], kind), align=1
        )

    return kind(array, imported("numba").int64, lanes), generate


@_replaces(simd.load_part)
def _load_part(typing_context: Any, array: Any, start: Any, lanes: Any, count: Any) -> Any:
    kind, int64 = _vector(array.dtype, lanes), imported("numba").int64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(
            context, builder, _array(context, builder, signature, values), values[1], kind, values[3]
        )
        mask = _first_lanes(builder, kind.lanes, values[3])
        return _call(builder, _masked("load", kind), kind.llvm, address, _int(32)(1), mask, kind.llvm(None))

    return kind(array, int64, lanes, int64), generate


@_replaces(simd.store)
def _store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    kind, numba = _vector(array.dtype, vector.lanes), imported("numba")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, _array(context, builder, signature, values), values[1], kind)
        builder.store(_convert(context, builder, values[2], vector, kind), address, align=1)

    return numba.void(array, numba.int64, vector), generate


@_replaces(simd.store_part)
def _store_part(typing_context: Any, array: Any, start: Any, vector: Any, count: Any) -> Any:
    kind, numba = _vector(array.dtype, vector.lanes), imported("numba")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(
            context, builder, _array(context, builder, signature, values), values[1], kind, values[3]
        )
        cells, mask = (
            _convert(context, builder, values[2], vector, kind),
            _first_lanes(builder, kind.lanes, values[3]),
        )
        _call(
            builder,
            _masked("store", kind),
            imported("llvmlite.ir").VoidType(),
            cells,
            address,
            _int(32)(1),
            mask,
        )

    return numba.void(array, numba.int64, vector, numba.int64), generate


@_replaces(simd.spread)
def _spread(typing_context: Any, value: Any, lanes: Any) -> Any:
    kind = _vector(imported("numba").types.unliteral(value), lanes)
    return kind(value, lanes), lambda context, builder, _, values: _convert(
        context, builder, values[0], value, kind
    )


@_replaces(simd.cast)
def _cast(typing_context: Any, vector: Any, dtype: Any) -> Any:
    kind = _vector(dtype.instance_type, vector.lanes)
    return kind(vector, dtype), lambda context, builder, _, values: _convert(
        context, builder, values[0], vector, kind
    )


@_replaces(simd.reinterpret)
def _reinterpret(typing_context: Any, vector: Any, dtype: Any) -> Any:
    kind = _vector(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)
    return kind(vector, dtype), lambda context, builder, _, values: builder.bitcast(values[0], kind.llvm)


@_replaces(simd.head)
def _head(typing_context: Any, vector: Any, lanes: Any) -> Any:
    kind = _vector(vector.dtype, lanes)
    return kind(vector, lanes), lambda context, builder, _, values: _shuffle(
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
                _shuffle(builder, cells, cells, range(i, i + lanes)) for i in range(0, table.lanes, lanes)
            )
            return _call(builder, f"llvm.x86.avx512.{name}.512", indices.llvm, low, found, *high)
        wrapped = builder.and_(found, indices.llvm([table.lanes - 1] * lanes))
        for lane in map(_int(32), range(lanes)):
            value = builder.extract_element(cells, builder.extract_element(wrapped, lane))
            found = builder.insert_element(found, value, lane)
        return found

    return indices(table, indices), generate


def _look_up(context: Any, builder: Any, table: Any, indices: Iterator[Any], kind: Any) -> Any:
    """Emit a load for each lane. With gather instructions, a Zen 4 would scan for a third longer."""
    found = kind.llvm(None)
    for lane, narrow in enumerate(indices):
        index = builder.zext(narrow, table.nitems.type)
        emit_bounds_check(context, builder, index, table.nitems)
        found = builder.insert_element(found, builder.load(builder.gep(table.data, [index])), _int(32)(lane))
    return found


@_replaces(simd.gather)
def _gather(typing_context: Any, table: Any, indices: Any) -> Any:
    kind = _vector(table.dtype, indices.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = (builder.extract_element(values[1], _int(32)(lane)) for lane in range(kind.lanes))
        return _look_up(context, builder, _array(context, builder, signature, values), lanes, kind)

    return kind(table, indices), generate


@_replaces(simd.gather_stored)
def _gather_stored(typing_context: Any, table: Any, indices: Any, start: Any) -> Any:
    kind, words = _vector(table.dtype, simd.WORDS), _vector(indices.dtype, simd.WORDS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = _address(context, builder, _array(context, builder, signature, values, 1), values[2], words)
        first = builder.bitcast(stored, _int(32).as_pointer())
        # LLVM leaves atomic loads alone. It could replace plain ones by the slower moves of `gather`.
        lanes = (
            builder.load_atomic(builder.gep(first, [_int(32)(i)]), "monotonic", 4) for i in range(kind.lanes)
        )
        return _look_up(context, builder, _array(context, builder, signature, values), lanes, kind)

    return kind(table, indices, imported("numba").int64), generate


@_replaces(simd.transpose)
def _transpose(
    typing_context: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, to_stride: Any
) -> Any:
    numba, size = imported("numba"), simd.WORDS
    words = _vector(numba.int32, size).llvm.as_pointer()

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def addresses(number: int) -> Iterator[Any]:
            array, dtype = _array(context, builder, signature, values, number), signature.args[number].dtype
            for i in map(_int(64), range(size)):
                at = builder.add(values[number + 1], builder.mul(values[number + 2], i))
                kind = _vector(dtype, 8 * simd.BLOCK // dtype.bitwidth)
                yield builder.bitcast(_address(context, builder, array, at, kind), words)

        rows = [builder.load(address, align=1) for address in addresses(0)]
        for _ in range(2):  # within each 16 bytes of four rows, where processors shuffle fastest
            rows = [
                _shuffle(
                    builder, rows[i & 12 | i >> 1 & 1], rows[i & 12 | i >> 1 & 1 | 2], _INTERLEAVED[i & 1]
                )
                for i in range(size)
            ]
        for _ in range(2):  # then those 16 bytes as a whole, among every fourth row
            rows = [
                _shuffle(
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
        return builder.select(values[0], values[1], _convert(context, builder, values[2], other, chosen))

    return chosen(mask, chosen, other), generate


@_replaces(simd.bits_of)
def _bits_of(typing_context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], _int(mask.lanes)), _int(64))

    return imported("numba").uint64(mask), generate


@_replaces(simd.lowest_bit)
def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    numba = imported("numba")
    return numba.int64(numba.uint64), lambda context, builder, _, values: builder.cttz(values[0], _int(1)(0))


@_replaces(simd.prefetch)
def _prefetch(typing_context: Any, table: Any, index: Any) -> Any:
    numba = imported("numba")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(table)(context, builder, values[0])
        emit_prefetch(builder, builder.gep(array.data, [values[1]]), for_writing=False)

    return numba.void(table, numba.int64), generate


# For compiled functions that are not kernels, and so pass through no engine's `Rebuilder`.
lowest_bit, prefetch = INSTRUCTIONS[simd.lowest_bit], INSTRUCTIONS[simd.prefetch]
bytes_within = Rebuilder(inlined, INSTRUCTIONS)(fields.bytes_within)
