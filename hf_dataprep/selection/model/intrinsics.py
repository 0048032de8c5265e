"""Machine operations that the kernels need and numba lacks, in LLVM's portable types. None checks its bounds.

numba calls an intrinsic with the types of its arguments. It answers with its signature, and with a function that emits
its code, given the values of those arguments.
"""

from collections.abc import Callable, Sequence

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba import njit, types
    from numba.core import cgutils
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("The fast n-gram kernels need numba.") from error

try:
    from hf_dataprep.for_saved_code import kernel
except ImportError:  # a saved model, where the package is absent
    kernel = njit(cache=True, nogil=True, error_model="numpy")

__all__ = ["copy_32_bytes", "kernel", "list_bits", "load_eight_bytes", "lowest_bit", "marked_bytes"]

Values = Sequence[ir.Value]
Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]]

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
_ZERO_IS_ALLOWED = ir.IntType(1)(0)  # tells `cttz` to answer 64 for a mask with no bits


def as_pointers(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> list[ir.Value]:
    """The arguments, with each array replaced by a pointer to its first element."""
    return [
        context.make_array(kind)(context, emit, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def load(emit: ir.IRBuilder, array: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    """Emit a read of a `kind` that starts at `array[index]`, however it is aligned."""
    address = emit.bitcast(emit.gep(array, [index]), kind.as_pointer())
    return emit.load(address, align=1)


def store(emit: ir.IRBuilder, array: ir.Value, index: ir.Value, value: ir.Value) -> None:
    """Emit a write of `value` that starts at `array[index]`, however it is aligned."""
    address = emit.bitcast(emit.gep(array, [index]), value.type.as_pointer())
    emit.store(value, address, align=1)


def shuffle(emit: ir.IRBuilder, first: ir.Value, second: ir.Value, order: Sequence[int]) -> ir.Value:
    """Emit a vector of the elements that `order` names. Those of `second` are numbered after those of `first`."""
    return emit.shuffle_vector(first, second, ir.VectorType(I32, len(order))(list(order)))


@intrinsic
def load_eight_bytes(_: Context, data: types.Array, index: types.Integer) -> Definition:
    """The uint64 that starts at any byte of `data`."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        data, index = as_pointers(context, emit, signature, arguments)
        return load(emit, data, index, I64)

    return types.uint64(data, types.uint64), generate


@intrinsic
def copy_32_bytes(
    _: Context, origin: types.Array, origin_start: types.Integer, copy: types.Array, copy_start: types.Integer
) -> Definition:
    """Copy 32 bytes from `origin` to `copy`, in one instruction where the processor has it."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        origin, origin_start, copy, copy_start = as_pointers(context, emit, signature, arguments)
        store(emit, copy, copy_start, load(emit, origin, origin_start, ir.VectorType(I8, 32)))
        return context.get_dummy_value()

    return types.void(origin, types.uint64, copy, types.uint64), generate


@intrinsic(prefer_literal=True)
def marked_bytes(_: Context, data: types.Array, index: types.Integer, mark: types.IntegerLiteral) -> Definition:
    """A mask with a bit for each of the 64 bytes from `index`, set where the byte has the constant bit `mark`."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        data, index, _ = as_pointers(context, emit, signature, arguments)
        vector = ir.VectorType(I8, 64)
        marks = emit.and_(load(emit, data, index, vector), vector(mark.literal_value))
        return emit.bitcast(emit.icmp_unsigned("!=", marks, vector(0)), I64)

    return types.uint64(data, types.uint64, mark), generate


@intrinsic
def list_bits(
    _: Context, mask: types.Integer, base: types.Integer, positions: types.Array, index: types.Integer
) -> Definition:
    """Write `base` plus the position of each set bit into int32 `positions`, from `index` on. Returns how many.

    It writes eight at a time, however few are left, so that the end of the loop is easy to predict.
    """

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        mask, base, positions, index = as_pointers(context, emit, signature, arguments)
        count = emit.ctpop(mask)
        unlisted = cgutils.alloca_once_value(emit, mask)
        with cgutils.for_range_slice(emit, I64(0), count, I64(8)) as (listed, _):
            bits = emit.load(unlisted)
            for step in range(8):
                position = emit.add(base, emit.cttz(bits, _ZERO_IS_ALLOWED))
                store(emit, positions, emit.add(index, emit.add(listed, I64(step))), emit.trunc(position, I32))
                bits = emit.and_(bits, emit.sub(bits, I64(1)))  # clears the lowest bit
            emit.store(bits, unlisted)
        return count

    return types.uint64(types.uint64, types.uint64, positions, types.uint64), generate


@intrinsic
def lowest_bit(_: Context, mask: types.Integer) -> Definition:
    """The position of the lowest set bit, or 64 if there is none."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        [mask] = arguments
        return emit.cttz(mask, _ZERO_IS_ALLOWED)

    return types.uint64(types.uint64), generate
