"""What the kernels need and numba lacks, in LLVM's portable types. None of these checks its bounds."""

from typing import Any

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba import njit, types
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("The fast n-gram kernels need numba.") from error

try:
    from hf_dataprep.engine.jit import kernel
except ImportError:  # a saved model, where the package is absent
    kernel = njit(cache=True, nogil=True, error_model="numpy")

__all__ = ["copy_32_bytes", "kernel", "load_eight_bytes", "lowest_bit", "marked_bytes", "store_four_bytes"]

_I8, _I64 = ir.IntType(8), ir.IntType(64)


def _pointer(context: Any, emit: Any, array_type: Any, array: Any, index: Any, kind: Any) -> Any:
    start = context.make_array(array_type)(context, emit, array).data
    return emit.bitcast(emit.gep(start, [index]), kind.as_pointer())


@intrinsic
def load_eight_bytes(_: Any, data: Any, index: Any) -> Any:
    """The uint64 that starts at any byte of `data`."""

    def generate(context: Any, emit: Any, _: Any, arguments: Any) -> Any:
        return emit.load(_pointer(context, emit, data, arguments[0], arguments[1], _I64), align=1)

    return types.uint64(data, types.uint64), generate


@intrinsic
def store_four_bytes(_: Any, data: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, emit: Any, _: Any, arguments: Any) -> Any:
        emit.store(arguments[2], _pointer(context, emit, data, arguments[0], arguments[1], ir.IntType(32)), align=1)
        return context.get_dummy_value()

    return types.void(data, types.uint64, types.uint32), generate


@intrinsic
def copy_32_bytes(_: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    def generate(context: Any, emit: Any, _: Any, arguments: Any) -> Any:
        kind = ir.VectorType(_I8, 32)
        value = emit.load(_pointer(context, emit, source, arguments[0], arguments[1], kind), align=1)
        emit.store(value, _pointer(context, emit, target, arguments[2], arguments[3], kind), align=1)
        return context.get_dummy_value()

    return types.void(source, types.uint64, target, types.uint64), generate


@intrinsic(prefer_literal=True)
def marked_bytes(_: Any, data: Any, index: Any, mark: Any) -> Any:
    """A bit for each of the 64 bytes from `index`, set where the byte has the constant bit `mark`."""

    def generate(context: Any, emit: Any, _: Any, arguments: Any) -> Any:
        kind = ir.VectorType(_I8, 64)
        block = emit.load(_pointer(context, emit, data, arguments[0], arguments[1], kind), align=1)
        return emit.bitcast(emit.icmp_unsigned("!=", emit.and_(block, kind(mark.literal_value)), kind(0)), _I64)

    return types.uint64(data, types.uint64, mark), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Its place, or 64 if there is none."""
    return types.uint64(types.uint64), lambda _, emit, __, arguments: emit.cttz(arguments[0], ir.IntType(1)(0))
