"""Which machine code this processor can run."""

import functools
import os
import platform

from hf_dnatok.runtime.threads import imported

Target = tuple[str, str, str]  # LLVM's triple, processor name and features

_X86_64_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")


@functools.cache
def portable_name() -> str:
    """LLVM's name for a class of processors that holds this one and most of those in use."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "generic"
    features = imported("llvmlite.binding").get_host_cpu_features()
    return "x86-64-v3" if all(features.get(name) for name in _X86_64_V3) else "x86-64"


@functools.cache
def targets() -> tuple[Target, Target]:
    """What Numba compiles for in this process, and then the portable target."""
    llvm = imported("llvmlite.binding")
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    triple = llvm.get_process_triple()
    return (triple, name, os.environ.get("NUMBA_CPU_FEATURES", features)), (triple, portable_name(), "")
