"""Machine operations that numba lacks. None checks its bounds, so the arrays need spare room at their ends.

A saved DSIR model cannot import the package, so `dsir/model/` has its own few.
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

_BYTE = ir.IntType(8)
_INT = ir.IntType(32)
_WORD = ir.IntType(64)
_FOUR_WORDS = ir.VectorType(_WORD, 4)


def _address(
    context: BaseContext, emit: ir.IRBuilder, kind: types.Array, array: ir.Value, index: ir.Value, of: ir.Type
) -> ir.Value:
    first = context.make_array(kind)(context, emit, array).data
    return emit.bitcast(emit.gep(first, [index]), of.as_pointer())


@intrinsic
def word_at(_: Context, data: types.Array, index: types.Integer) -> Definition:
    """The eight bytes from `data[index]` on, as one number."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return emit.load(_address(context, emit, data, values[0], values[1], _WORD), align=1)

    return types.uint64(data, types.uint64), generate


@intrinsic
def nonzero_bytes(_: Context, data: types.Array, index: types.Integer) -> Definition:
    """A mask with a bit for each of the 64 bytes from `data[index]` on, set where the byte is not zero."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        vector = ir.VectorType(_BYTE, 64)
        items = emit.load(_address(context, emit, data, values[0], values[1], vector), align=1)
        return emit.bitcast(emit.icmp_unsigned("!=", items, vector(0)), _WORD)

    return types.uint64(data, types.uint64), generate


@intrinsic
def bit_count(_: Context, mask: types.Integer) -> Definition:
    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return emit.ctpop(values[0])

    return types.uint64(types.uint64), generate


@intrinsic
def prefetch(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """Start to bring `array[index]` into the processor's cache."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(emit.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = _INT(0), _INT(3), _INT(1)
        emit.call(
            function, [_address(context, emit, array, values[0], values[1], _BYTE), for_reading, keep_close, is_data]
        )
        return context.get_dummy_value()

    return types.void(array, types.uint64), generate


@intrinsic
def copy_four(
    _: Context, origin: types.Array, start: types.Integer, copy: types.Array, at: types.Integer
) -> Definition:
    """`copy[at : at + 4] = origin[start : start + 4]`, for 32-bit numbers, as one vector."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        vector = ir.VectorType(_INT, 4)
        items = emit.load(_address(context, emit, origin, values[0], values[1], vector), align=1)
        emit.store(items, _address(context, emit, copy, values[2], values[3], vector), align=1)
        return context.get_dummy_value()

    return types.void(origin, types.uint64, copy, types.uint64), generate


@intrinsic
def copy_eight_plus(
    _: Context, origin: types.Array, start: types.Integer, copy: types.Array, at: types.Integer, amount: types.Integer
) -> Definition:
    """`copy[at : at + 8] = origin[start : start + 8] + amount`, for 32-bit numbers, as one vector."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        vector = ir.VectorType(_INT, 8)
        items = emit.load(_address(context, emit, origin, values[0], values[1], vector), align=1)
        first = emit.insert_element(vector(None), emit.trunc(values[4], _INT), _INT(0))
        amounts = emit.shuffle_vector(first, first, vector([0] * 8))
        emit.store(emit.add(items, amounts), _address(context, emit, copy, values[2], values[3], vector), align=1)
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

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        words = emit.load(_address(context, emit, data, values[0], values[1], _FOUR_WORDS), align=1)
        ones = emit.load(_address(context, emit, padding, values[2], values[3], _FOUR_WORDS), align=1)
        emit.store(emit.or_(words, ones), _address(context, emit, copy, values[4], values[5], _FOUR_WORDS), align=1)
        return context.get_dummy_value()

    return types.void(data, types.uint64, padding, types.uint64, copy, types.uint64), generate


@intrinsic
def three_words_differ(
    _: Context, one: types.Array, start: types.Integer, other: types.Array, other_start: types.Integer
) -> Definition:
    """Whether `one[start : start + 3]` differs from `other[other_start : other_start + 3]`. It reads four of each."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        words = emit.load(_address(context, emit, one, values[0], values[1], _FOUR_WORDS), align=1)
        others = emit.load(_address(context, emit, other, values[2], values[3], _FOUR_WORDS), align=1)
        difference = emit.and_(emit.xor(words, others), _FOUR_WORDS([-1, -1, -1, 0]))
        whole = ir.IntType(256)
        return emit.icmp_unsigned("!=", emit.bitcast(difference, whole), whole(0))

    return types.boolean(one, types.uint64, other, types.uint64), generate


@intrinsic
def least_of(_: Context, array: types.Array, start: types.Integer, count: types.Integer) -> Definition:
    """The least uint32 of `array[start : start + count]`. It reads on to the next multiple of 16 items."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        vector = ir.VectorType(_INT, 16)
        least = cgutils.alloca_once_value(emit, vector([-1] * 16))
        with cgutils.for_range_slice(emit, _WORD(0), values[2], _WORD(16)) as (done, _):
            items = emit.load(_address(context, emit, array, values[0], emit.add(values[1], done), vector), align=1)
            earlier = emit.load(least)
            emit.store(emit.select(emit.icmp_unsigned("<", items, earlier), items, earlier), least)
        kind = ir.FunctionType(_INT, [vector])
        return emit.call(
            cgutils.get_or_insert_function(emit.module, kind, "llvm.vector.reduce.umin.v16i32"), [emit.load(least)]
        )

    return types.uint32(array, types.uint64, types.uint64), generate
