"""Passes a named tuple between kernels as one pointer.

Numba copies a tuple, and counts a reference to each of its arrays, at every assignment and call.
For large tuples that is most of the code that it has to compile.
"""

from typing import Any, TypeVar

from numba import types
from numba.experimental import structref
from numba.experimental.jitclass.base import imp_dtor
from numba.extending import lower_builtin, type_callable

Record = TypeVar("Record")


@structref.register
class _ReferenceType(types.StructRef):
    """Has the fields of a named tuple, in the same memory layout."""

    def __init__(self, record_type: Any) -> None:
        fields = list(zip(record_type.fields, record_type.types, strict=True))
        super().__init__(fields)  # type: ignore[no-untyped-call]


def to_reference(record: Record) -> Record:
    """In a kernel, move ``record`` to the heap. It cannot be unpacked or returned to Python."""
    return record


@type_callable(to_reference)
def _resolve_type(context: Any) -> Any:
    return lambda record_type: _ReferenceType(record_type)


def _generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    reference_type, record = signature.return_type, values[0]
    size = context.get_constant(types.uintp, context.get_abi_sizeof(record.type))
    destructor = imp_dtor(context, builder.module, reference_type)
    reference = context.make_helper(builder, reference_type)
    reference.meminfo = context.nrt.meminfo_alloc_dtor(builder, size, destructor)
    data = context.nrt.meminfo_data(builder, reference.meminfo)
    builder.store(record, builder.bitcast(data, record.type.as_pointer()))
    context.nrt.incref(builder, signature.args[0], record)
    return reference._getvalue()


lower_builtin(to_reference, types.BaseNamedTuple)(_generate_code)
