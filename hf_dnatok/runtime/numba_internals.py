"""All that needs Numba's private names. Without this module, functions compile slowly and uncached."""

import pickle
import types
from typing import Any

from llvmlite.binding import parse_assembly
from numba.core import codegen, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

_rebuild, _reduce = compiler.CompileResult._rebuild, compiler.CompileResult._reduce


class _LinkedLibrary(codegen.JITCodeLibrary):
    """Code that is optimized and turned into machine code only within its callers: a fifth less to wait."""

    codegen = types.SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class CalleeCompiler(compiler.Compiler):
    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        library = _LinkedLibrary(target_context.codegen(), "callee")
        super().__init__(typing_context, target_context, library, *others)


def target(dispatcher: Any) -> tuple[str, str, str]:
    return dispatcher.targetctx.codegen().magic_tuple()


def machine_code(dispatcher: Any, signature: Any) -> bytes | None:
    """What was compiled for `signature`, unless it holds addresses in this process."""
    result = dispatcher.overloads[signature]
    if result.library.has_dynamic_globals:
        return None
    # Left out, to load in half the time: the bitcode, of which only the entry's name is needed, and the
    # environments of callees, which need them only to print.
    with global_compiler_lock:
        (name, kind, (code, _)), *parts, _ = _reduce(result)
        entry = parse_assembly(f'define void @"{result.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
        return serialize.dumps(((name, kind, (code, entry.as_bitcode())), *parts, ()))


def install(dispatcher: Any, code: memoryview) -> None:
    """Add `machine_code` to a dispatcher. Numba's cache would first set up its compiler, for 0.2 s."""
    with global_compiler_lock:
        rtsys.initialize(dispatcher.targetctx)
        dispatcher.add_overload(_rebuild(dispatcher.targetctx, *pickle.loads(code)))
