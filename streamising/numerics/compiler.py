"""A Numba pipeline for inner kernels, which leaves optimisation and code generation to the caller.

By default Numba does both for each function, and again in every function that calls it.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Do nothing: the calling kernel optimises all that is linked into it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _create_entry_point(*arguments: Any) -> Any:
    """Return a new built-in function. Numba uses it only as the key of the compiled code."""
    return object().__sizeof__


class InnerCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _LinkOnlyLibrary(context.codegen(), function.__qualname__)
        self.state.targetctx = context.subtarget(get_executable=_create_entry_point)
        return super().compile_extra(function)  # type: ignore[no-untyped-call]
