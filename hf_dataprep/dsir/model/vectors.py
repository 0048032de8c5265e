"""What the kernels need and numba lacks, in LLVM's portable types. None of these checks its bounds."""

from typing import Any

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba import njit, types
    from numba.core import cgutils
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("The fast n-gram kernels need numba.") from error

try:
    from hf_dataprep.engine.jit import kernel
except ImportError:  # a saved model, where the package is absent
    kernel = njit(cache=True, nogil=True, error_model="numpy")

__all__ = ["copy_32_bytes", "kernel", "list_bits", "load_eight_bytes", "lowest_bit", "marked_bytes", "store_four_bytes"]

_I1, _I8, _I32, _I64 = map(ir.IntType, (1, 8, 32, 64))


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
        emit.store(arguments[2], _pointer(context, emit, data, arguments[0], arguments[1], _I32), align=1)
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
def list_bits(_: Any, mask: Any, first: Any, places: Any, index: Any) -> Any:
    """Write `first` plus the place of each set bit from `places[index]` on, and return how many those are.

    It writes eight at a time, whatever is left, so that the loop's end is easy to predict.
    """

    def generate(context: Any, emit: Any, _: Any, arguments: Any) -> Any:
        count, left = emit.ctpop(arguments[0]), cgutils.alloca_once_value(emit, arguments[0])
        with cgutils.for_range_slice(emit, _I64(0), count, _I64(8)) as (done, _):
            bits = emit.load(left)
            for step in range(8):
                at = _pointer(
                    context, emit, places, arguments[2], emit.add(arguments[3], emit.add(done, _I64(step))), _I32
                )
                emit.store(emit.trunc(emit.add(arguments[1], emit.cttz(bits, _I1(0))), _I32), at)
                bits = emit.and_(bits, emit.sub(bits, _I64(1)))
            emit.store(bits, left)
        return count

    return types.uint64(types.uint64, types.uint64, places, types.uint64), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Its place, or 64 if there is none."""
    return types.uint64(types.uint64), lambda _, emit, __, arguments: emit.cttz(arguments[0], _I1(0))
