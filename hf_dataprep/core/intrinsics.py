"""Machine operations that numba lacks. None checks its bounds, so the arrays need spare room at their ends.

numba calls an intrinsic with the types of its arguments. It answers with its signature, and with a function that emits
its code, given the values of those arguments.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

Values = Sequence[ir.Value]
Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]]

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
_FOUR_WORDS = ir.VectorType(I64, 4)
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
def word_at(_: Context, data: types.Array, index: types.Integer) -> Definition:
    """The eight bytes from `data[index]` on, as one number."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        data, index = as_pointers(context, emit, signature, arguments)
        return load(emit, data, index, I64)

    return types.uint64(data, types.uint64), generate


@intrinsic
def nonzero_bytes(_: Context, data: types.Array, index: types.Integer) -> Definition:
    """A mask with a bit for each of the 64 bytes from `data[index]` on, set where the byte is not zero."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        data, index = as_pointers(context, emit, signature, arguments)
        vector = ir.VectorType(I8, 64)
        items = load(emit, data, index, vector)
        return emit.bitcast(emit.icmp_unsigned("!=", items, vector(0)), I64)

    return types.uint64(data, types.uint64), generate


@intrinsic
def bit_count(_: Context, mask: types.Integer) -> Definition:
    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        [mask] = arguments
        return emit.ctpop(mask)

    return types.uint64(types.uint64), generate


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


@intrinsic
def prefetch(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """Start to bring `array[index]` into the processor's cache."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        array, index = as_pointers(context, emit, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(emit.module, kind, "llvm.prefetch.p0")
        address = emit.bitcast(emit.gep(array, [index]), I8.as_pointer())
        for_reading, keep_close, is_data = I32(0), I32(3), I32(1)
        emit.call(function, [address, for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.void(array, types.uint64), generate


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


@intrinsic
def copy_four(
    _: Context, origin: types.Array, start: types.Integer, copy: types.Array, at: types.Integer
) -> Definition:
    """`copy[at : at + 4] = origin[start : start + 4]`, for 32-bit numbers, as one vector."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        origin, start, copy, at = as_pointers(context, emit, signature, arguments)
        vector = ir.VectorType(I32, 4)
        items = load(emit, origin, start, vector)
        store(emit, copy, at, items)
        return context.get_dummy_value()

    return types.void(origin, types.uint64, copy, types.uint64), generate


@intrinsic
def copy_eight_plus(
    _: Context, origin: types.Array, start: types.Integer, copy: types.Array, at: types.Integer, amount: types.Integer
) -> Definition:
    """`copy[at : at + 8] = origin[start : start + 8] + amount`, for 32-bit numbers, as one vector."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        origin, start, copy, at, amount = as_pointers(context, emit, signature, arguments)
        vector = ir.VectorType(I32, 8)
        items = load(emit, origin, start, vector)
        first = emit.insert_element(vector(None), emit.trunc(amount, I32), I32(0))
        amounts = emit.shuffle_vector(first, first, vector([0] * 8))
        store(emit, copy, at, emit.add(items, amounts))
        return context.get_dummy_value()

    return types.void(origin, types.uint64, copy, types.uint64, types.uint64), generate


@intrinsic
def copy_padded(
    _: Context,
    data: types.Array,
    start: types.Integer,
    padding: types.Array,
    row: types.Integer,
    copy: types.Array,
    at: types.Integer,
) -> Definition:
    """`copy[at : at + 4] = (the four words from data[start] on) | padding[row : row + 4]`, as one vector."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        data, start, padding, row, copy, at = as_pointers(context, emit, signature, arguments)
        words = load(emit, data, start, _FOUR_WORDS)
        ones = load(emit, padding, row, _FOUR_WORDS)
        store(emit, copy, at, emit.or_(words, ones))
        return context.get_dummy_value()

    return types.void(data, types.uint64, padding, types.uint64, copy, types.uint64), generate


@intrinsic
def three_words_differ(
    _: Context, one: types.Array, start: types.Integer, other: types.Array, other_start: types.Integer
) -> Definition:
    """Whether `one[start : start + 3]` differs from `other[other_start : other_start + 3]`. It reads four of each."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        one, start, other, other_start = as_pointers(context, emit, signature, arguments)
        words = load(emit, one, start, _FOUR_WORDS)
        others = load(emit, other, other_start, _FOUR_WORDS)
        difference = emit.and_(emit.xor(words, others), _FOUR_WORDS([-1, -1, -1, 0]))
        whole = ir.IntType(256)
        return emit.icmp_unsigned("!=", emit.bitcast(difference, whole), whole(0))

    return types.boolean(one, types.uint64, other, types.uint64), generate


@intrinsic
def least_of(_: Context, array: types.Array, start: types.Integer, count: types.Integer) -> Definition:
    """The least uint32 of `array[start : start + count]`. It reads on to the next multiple of 16 items."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        array, start, count = as_pointers(context, emit, signature, arguments)
        vector = ir.VectorType(I32, 16)
        least = cgutils.alloca_once_value(emit, vector([-1] * 16))
        with cgutils.for_range_slice(emit, I64(0), count, I64(16)) as (done, _):
            items = load(emit, array, emit.add(start, done), vector)
            earlier = emit.load(least)
            emit.store(emit.select(emit.icmp_unsigned("<", items, earlier), items, earlier), least)
        kind = ir.FunctionType(I32, [vector])
        return emit.call(
            cgutils.get_or_insert_function(emit.module, kind, "llvm.vector.reduce.umin.v16i32"), [emit.load(least)]
        )

    return types.uint32(array, types.uint64, types.uint64), generate
