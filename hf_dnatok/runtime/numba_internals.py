"""Every use of Numba's private names. The caller must block forks, since these functions import Numba."""

import functools
import pickle
import sys
import types
from typing import Any

import numpy as np


def compiler_lock() -> Any:
    """Return the lock that Numba holds while it compiles, or None if Numba has not been imported."""
    return getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)


def njit(function: Any, *, allocates: bool = False, **options: Any) -> Any:
    """Return a dispatcher for `function`, which counts references to arrays only if it `allocates`."""
    import numba

    # Counting takes a third of the time on a short record, and threads contend for the counts.
    dispatcher = numba.njit(_nrt=allocates, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if dispatcher is function:
        raise RuntimeError("hf_dnatok's kernels cannot run with NUMBA_DISABLE_JIT set")
    dispatcher._compilation_chain_init_hook = lambda: None  # the default looks for plug-ins, for 30 ms
    return dispatcher


def njit_entry(function: Any, **options: Any) -> Any:
    """Return a dispatcher for calls from Python, which runs no Python code to return an array.

    Numba would unpickle the class `ndarray` each time. A signal handler can raise in that code, and Numba
    carries on, so Ctrl-C would end as a `SystemError` or a crash. Here the class is a constant.
    """
    from numba.core.compiler import Compiler
    from numba.core.pythonapi import PythonAPI

    class ConstantArrayType(PythonAPI):
        def get_env_manager(self, *arguments: Any) -> Any:
            self.constants = super().get_env_manager(*arguments)
            return self.constants

        def serialize_object(self, value: Any) -> Any:
            return value if value is np.ndarray else super().serialize_object(value)

        def unserialize(self, value: Any) -> Any:
            if value is np.ndarray:
                return self.constants.read_const(self.constants.add_const(value))
            return super().unserialize(value)

    class EntryCompiler(Compiler):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            context = self.state.targetctx
            python_api = functools.partial(ConstantArrayType, context)
            self.state.targetctx = context.subtarget(get_python_api=python_api)

    return njit(function, pipeline_class=EntryCompiler, **options)


def njit_callee(function: Any, **options: Any) -> Any:
    """Return a dispatcher that only compiled code can call, and that is quicker to compile than `njit`'s.

    It is optimized only as part of its callers, which saves a fifth of the time. It is also compiled once
    for all constants of a type; LLVM still folds them when it inlines.
    """
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler
    from numba.types import unliteral

    class UnoptimizedLibrary(JITCodeLibrary):
        codegen = types.SimpleNamespace(set_env=lambda name, environment: None)

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    class CalleeCompiler(Compiler):
        def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
            library = UnoptimizedLibrary(target_context.codegen(), "callee")
            super().__init__(typing_context, target_context, library, *others)

    dispatcher = njit(function, no_cpython_wrapper=True, pipeline_class=CalleeCompiler, **options)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, named: template(tuple(map(unliteral, arguments)), named)
    return dispatcher


def target(dispatcher: Any) -> tuple[str, str, str]:
    """Return the LLVM triple, processor name and features that `dispatcher` compiles for."""
    return dispatcher.targetctx.codegen().magic_tuple()


def cpu_features() -> list[str]:
    """Return LLVM's features, such as "+avx2", that Numba compiles for under the user's settings."""
    return target(njit(cpu_features))[2].split(",")


def machine_code(dispatcher: Any, signature: Any) -> bytes | None:
    """Serialize the code for `signature`. Return None if it holds addresses in this process."""
    from llvmlite.binding import parse_assembly
    from numba.core import serialize

    result = dispatcher.overloads[signature]
    if result.library.has_dynamic_globals:
        return None
    # Two parts are left out, which halves the time to load: the bitcode, of which only the entry's name is
    # needed, and the environments of callees, which are needed only to print.
    with compiler_lock():
        (name, kind, (code, _)), *parts, _ = result._reduce()
        entry = parse_assembly(f'define void @"{result.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
        return serialize.dumps(((name, kind, (code, entry.as_bitcode())), *parts, ()))


def install(dispatcher: Any, code: memoryview) -> None:
    """Add the result of `machine_code` to a dispatcher, without the 0.2 s of setting up Numba's compiler."""
    from numba.core.compiler import CompileResult
    from numba.core.runtime import rtsys

    with compiler_lock():
        rtsys.initialize(dispatcher.targetctx)
        dispatcher.add_overload(CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(code)))


def emit_call(context: Any, builder: Any, dispatcher: Any, call: Any, values: list[Any]) -> Any:
    """Emit a call of `dispatcher` with the signature `call`. Return a bit that is set if it raised."""
    compiled = dispatcher.overloads[call.args]
    context.add_linking_libs([compiled.library])
    return context.call_internal_no_propagate(builder, compiled.fndesc, call, values)[0].is_error


def emit_bounds_check(context: Any, builder: Any, index: Any, size: Any) -> None:
    """Emit a check that `index` is below `size`, if NUMBA_BOUNDSCHECK is set."""
    from numba.core import cgutils

    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, size)
