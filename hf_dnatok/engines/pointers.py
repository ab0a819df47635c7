"""Pointers and atomics, which compiled code needs to hand a kernel to another thread and Numba lacks."""

from typing import Any

from hf_dnatok.runtime.jit import intrinsic
from hf_dnatok.runtime.numba_internals import emit_call


@intrinsic
def cells_at(typing_context: Any, address: Any) -> Any:
    """Return a pointer, which can be indexed, to the int64 cells at `address`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(types.intp), generate


@intrinsic
def swap_if(typing_context: Any, cells: Any, index: Any, expected: Any, value: Any) -> Any:
    """Atomically store `value` if the cell holds `expected`. Return what it held."""
    from numba import int64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = builder.gep(values[0], [values[1]])
        return builder.extract_value(builder.cmpxchg(cell, values[2], values[3], "seq_cst"), 0)

    return int64(cells, int64, int64, int64), generate


@intrinsic
def on_stack(typing_context: Any, value: Any) -> Any:
    """Copy `value` to the stack and return its address, which is valid until the caller returns."""
    from numba import intp

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            slot = builder.alloca(values[0].type)
        builder.store(values[0], slot)
        return builder.ptrtoint(slot, context.get_value_type(intp))

    return intp(value), generate


@intrinsic
def entry_of(typing_context: Any, kernel: Any, arguments: Any) -> Any:
    """Return the address of a function that runs `kernel` on a tuple like `arguments`. `enter` calls it."""
    from llvmlite import ir
    from numba import int64

    call = kernel.get_call_type(typing_context, (int64, int64, int64, *arguments), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entry = ir.Function(builder.module, ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 4), "entry")
        entry.linkage = "internal"
        body = ir.IRBuilder(entry.append_basic_block())
        *leading, address = entry.args
        held = body.load(body.inttoptr(address, values[1].type.as_pointer()))
        others = [body.extract_value(held, i) for i in range(len(arguments))]
        raised = emit_call(context, body, kernel.dispatcher, call, leading + others)
        body.ret(body.zext(raised, address.type))
        return builder.ptrtoint(entry, address.type)

    return int64(kernel, arguments), generate


@intrinsic
def enter(typing_context: Any, entry: Any, first: Any, last: Any, thread: Any, arguments: Any) -> Any:
    """Run a kernel, given its `entry_of` and the address of its arguments. Return 1 if it raised."""
    from llvmlite import ir
    from numba import int64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [value.type for value in values[1:]])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return int64(int64, int64, int64, int64, int64), generate
