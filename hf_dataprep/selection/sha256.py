"""SHA-256 (FIPS 180-4) of many messages side by side, as a numba intrinsic. Each message has a lane of a vector.

It is written in LLVM's portable vector types, so it compiles to AVX-512, AVX2 or NEON, whichever the machine has.
The state stays in registers for all 64 rounds, which numba's own loops over arrays do not achieve.

"Block" and "word" are the standard's terms here: 64 bytes of a message, and a 32-bit number.
"""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from hf_dataprep.core.intrinsics import I8, I32, I64, Definition, Values, as_pointers, load, shuffle, store

_BLOCK_WORDS = 16
LANES = 2 * _BLOCK_WORDS  # two registers of AVX-512: with one, each round would wait for the round before
ONE_BLOCK = 55  # the most bytes that leave room in a block for the closing 0x80 and the length
FINISHED = -9  # as a lane's remaining bytes: its state is kept as it is

# The standard's constants are the first 32 bits of the fractions of the square and cube roots of the first primes.
_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, isqrt(n) + 1))]
INITIAL_STATE = tuple(isqrt(prime << 64) % 2**32 for prime in _PRIMES[:8])
_ROUND_CONSTANTS = [int(prime ** (1 / 3) % 1 * 2**32) for prime in _PRIMES]

_WORDS = ir.VectorType(I32, LANES)
_BLOCK = ir.VectorType(I32, _BLOCK_WORDS)
_BYTES = ir.VectorType(I8, 64)
_FOUR_WORDS = ir.VectorType(I32, 4)
_SIXTEEN_BYTES = ir.VectorType(I8, 16)

# x86's instructions hold the state's words A to H in two vectors, in this order.
_FEBA = (5, 4, 1, 0)
_HGDC = (7, 6, 3, 2)

# Read from byte 64 - n on, the first keeps n bytes of a block, and the second puts 0x80 after them.
_KEEP_MASK = b"\xff" * 64 + bytes(80)
_CLOSE_MASK = bytes(64) + b"\x80" + bytes(79)


class _Lanes(NamedTuple):
    """Pointers to the arrays of messages that are hashed side by side. The last three have an int32 for each lane."""

    state: ir.Value  # uint32, [word, lane]
    data: ir.Value  # the bytes of all the messages
    starts: ir.Value  # where in `data` the lane's next block starts
    remaining: ir.Value  # the message's bytes from there on. From -1 to -8, only its length is left to add
    bit_lengths: ir.Value  # the length of the whole message


@intrinsic
def compress(
    _: Context,
    state: types.Array,
    data: types.Array,
    starts: types.Array,
    remaining: types.Array,
    bit_lengths: types.Array,
) -> Definition:
    """Feed one block of each of `LANES` messages into `state`. `_Lanes` explains the arguments."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        lanes = _Lanes(*as_pointers(context, emit, signature, arguments))
        if _has_faster_instructions(context):
            _emit_x86_compress(context, emit, lanes)
        else:
            _emit_compress(context, emit, lanes)
        return context.get_dummy_value()

    return types.void(state, data, starts, remaining, bit_lengths), generate


def _emit_compress(context: BaseContext, emit: ir.IRBuilder, lanes: _Lanes) -> None:
    blocks = [_padded_block(emit, lanes, lane) for lane in range(LANES)]
    halves = zip(_transpose(emit, blocks[:_BLOCK_WORDS]), _transpose(emit, blocks[_BLOCK_WORDS:]), strict=True)
    words = [shuffle(emit, *pair, range(LANES)) for pair in halves]  # each holds the same word of every message

    # A message's last block ends with its length.
    remaining = load(emit, lanes.remaining, I64(0), _WORDS)
    is_last = emit.icmp_signed("<=", remaining, _WORDS(ONE_BLOCK))
    words[15] = emit.select(is_last, load(emit, lanes.bit_lengths, I64(0), _WORDS), words[15])

    before = [load(emit, lanes.state, I64(word * LANES), _WORDS) for word in range(8)]
    after = _rounds(context, emit, before, words)
    is_active = emit.icmp_signed(">", remaining, _WORDS(FINISHED))
    for word in range(8):
        store(emit, lanes.state, I64(word * LANES), emit.select(is_active, after[word], before[word]))


def _padded_block(emit: ir.IRBuilder, lanes: _Lanes, lane: int) -> ir.Value:
    """One lane's block as big-endian words. Where its message ends, 0x80 and zeros follow."""
    start = load(emit, lanes.starts, I64(lane), I32)
    remaining = load(emit, lanes.remaining, I64(lane), I32)
    end = emit.select(emit.icmp_signed(">", remaining, I32(64)), I32(64), remaining)
    end = emit.insert_element(_BYTES(None), emit.trunc(end, I8), I32(0))
    end = shuffle(emit, end, end, [0] * 64)  # the same number in every byte

    positions = _BYTES(list(range(64)))
    padding = emit.select(emit.icmp_signed("==", positions, end), _BYTES(0x80), _BYTES(0))
    block = emit.select(emit.icmp_signed("<", positions, end), load(emit, lanes.data, start, _BYTES), padding)
    big_endian = shuffle(emit, block, block, [position ^ 3 for position in range(64)])
    return emit.bitcast(big_endian, _BLOCK)


def _transpose(emit: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Transpose 16 by 16 words: swap the off-diagonal quarters of squares with sides of 2, 4, 8 and 16."""
    side = len(rows)
    for half in (1, 2, 4, 8):
        upper = [side + column - half if column & half else column for column in range(side)]
        lower = [side + column if column & half else column + half for column in range(side)]
        rows = [
            shuffle(emit, rows[row & ~half], rows[row | half], lower if row & half else upper) for row in range(side)
        ]
    return rows


def _rounds(context: BaseContext, emit: ir.IRBuilder, state: list[ir.Value], words: list[ir.Value]) -> list[ir.Value]:
    """The state after the 64 rounds. They are a loop, since written out they overflow the cache of decoded code."""
    table = ir.ArrayType(I32, len(_ROUND_CONSTANTS))(_ROUND_CONSTANTS)
    constants = emit.bitcast(context.insert_unique_const(emit.module, ".sha256_rounds", table), I32.as_pointer())
    first_state = _sixteen_rounds(emit, state, words, constants)
    variables = [cgutils.alloca_once_value(emit, value) for value in first_state + words]
    with cgutils.for_range_slice(emit, I64(16), I64(64), I64(16)) as (first_round, _):
        values = [emit.load(variable) for variable in variables]
        schedule = values[8:]
        for t in range(16, 32):
            sigma0 = _small_sigma(emit, schedule[t - 15], 7, 18, shift=3)
            sigma1 = _small_sigma(emit, schedule[t - 2], 17, 19, shift=10)
            schedule.append(_add(emit, schedule[t - 16], sigma0, schedule[t - 7], sigma1))
        next_state = _sixteen_rounds(emit, values[:8], schedule[16:], emit.gep(constants, [first_round]))
        for variable, value in zip(variables, next_state + schedule[16:], strict=True):
            emit.store(value, variable)
    return [emit.add(old, emit.load(new)) for old, new in zip(state, variables[:8], strict=True)]


def _sixteen_rounds(
    emit: ir.IRBuilder, state: list[ir.Value], words: list[ir.Value], constants: ir.Value
) -> list[ir.Value]:
    """The letters are the standard's."""
    a, b, c, d, e, f, g, h = state
    for t, word in enumerate(words):
        constant = emit.insert_element(_WORDS(None), load(emit, constants, I64(t), I32), I32(0))
        constant = shuffle(emit, constant, constant, [0] * LANES)
        choice = emit.xor(g, emit.and_(e, emit.xor(f, g)))
        majority = emit.or_(emit.and_(a, b), emit.and_(c, emit.or_(a, b)))
        t1 = _add(emit, word, constant, h, choice, _big_sigma(emit, e, 6, 11, 25))
        t2 = _add(emit, _big_sigma(emit, a, 2, 13, 22), majority)
        a, b, c, d, e, f, g, h = emit.add(t2, t1), a, b, c, emit.add(d, t1), e, f, g
    return [a, b, c, d, e, f, g, h]


def _add(emit: ir.IRBuilder, total: ir.Value, *terms: ir.Value) -> ir.Value:
    for term in terms:
        total = emit.add(total, term)
    return total


def _rotate(emit: ir.IRBuilder, words: ir.Value, bits: int) -> ir.Value:
    signature = ir.FunctionType(_WORDS, [_WORDS] * 3)
    funnel_shift = cgutils.get_or_insert_function(emit.module, signature, f"llvm.fshr.v{LANES}i32")
    return emit.call(funnel_shift, [words, words, _WORDS(bits)])


def _small_sigma(emit: ir.IRBuilder, words: ir.Value, first: int, second: int, shift: int) -> ir.Value:
    rotated = emit.xor(_rotate(emit, words, first), _rotate(emit, words, second))
    return emit.xor(rotated, emit.lshr(words, _WORDS(shift)))


def _big_sigma(emit: ir.IRBuilder, words: ir.Value, first: int, second: int, third: int) -> ir.Value:
    rotated = emit.xor(_rotate(emit, words, first), _rotate(emit, words, second))
    return emit.xor(rotated, _rotate(emit, words, third))


def _has_faster_instructions(context: BaseContext) -> bool:
    _triple, _processor, feature_list = context.codegen().magic_tuple()
    features = feature_list.split(",")
    return "+sha" in features and "+avx512f" not in features


def _emit_x86_compress(context: BaseContext, caller: ir.IRBuilder, lanes: _Lanes) -> None:
    """`compress` on x86's SHA instructions, which beat vectors that are narrower than AVX-512.

    They are slow on Intel while a wide register is in use, so this emits a function of its own, with 128-bit values
    only, and a call to it.
    """
    module = caller.module
    signature = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in lanes])
    function = ir.Function(module, signature, module.get_unique_name("sha256_x86"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    caller.call(function, lanes)

    emit = ir.IRBuilder(function.append_basic_block())
    body = _X86Body(
        emit=emit,
        lanes=_Lanes(*function.args),
        keep_mask=context.insert_const_bytes(module, _KEEP_MASK),
        close_mask=context.insert_const_bytes(module, _CLOSE_MASK),
    )
    with cgutils.for_range_slice(emit, I64(0), I64(LANES), I64(4)) as (first_lane, _):
        body.compress_four(first_lane)
    emit.ret_void()


@dataclass
class _Message:
    """One lane during the rounds."""

    feba: ir.Value
    hgdc: ir.Value
    schedule: list[ir.Value]  # four words a vector: the block's at first, then those derived from them


@dataclass
class _X86Body:
    """Emits the inside of the function."""

    emit: ir.IRBuilder
    lanes: _Lanes
    keep_mask: ir.Value
    close_mask: ir.Value

    def compress_four(self, first_lane: ir.Value) -> None:
        """Four lanes are one vector of each word of the state, so they are loaded and stored together."""
        emit = self.emit
        state_indices = [self._plus(first_lane, word * LANES) for word in range(8)]
        before = [load(emit, self.lanes.state, index, _FOUR_WORDS) for index in state_indices]
        feba = self._transpose([before[word] for word in _FEBA])
        hgdc = self._transpose([before[word] for word in _HGDC])

        messages: list[_Message] = []
        for two_lanes in (0, 1), (2, 3):  # two messages at once hide the instructions' latency
            pair = [_Message(feba[i], hgdc[i], self._padded_block(self._plus(first_lane, i))) for i in two_lanes]
            for step in range(16):
                for message in pair:
                    self._four_rounds(message, step)
            messages += pair

        changes = self._transpose([message.feba for message in messages])
        changes += self._transpose([message.hgdc for message in messages])
        is_active = emit.icmp_signed(
            ">", load(emit, self.lanes.remaining, first_lane, _FOUR_WORDS), _FOUR_WORDS(FINISHED)
        )
        for word, change in zip(_FEBA + _HGDC, changes, strict=True):
            after = emit.add(before[word], emit.select(is_active, change, _FOUR_WORDS(0)))
            store(emit, self.lanes.state, state_indices[word], after)

    def _padded_block(self, lane: ir.Value) -> list[ir.Value]:
        """A lane's block as big-endian words. Where its message ends, 0x80, zeros and the length follow."""
        emit = self.emit
        start = emit.zext(load(emit, self.lanes.starts, lane, I32), I64)
        remaining = load(emit, self.lanes.remaining, lane, I32)
        size = emit.select(emit.icmp_signed(">", remaining, I32(64)), I32(64), remaining)
        mask_start = emit.zext(emit.sub(I32(64), size), I64)

        block = []
        for offset in range(0, 64, 16):
            keep = load(emit, self.keep_mask, self._plus(mask_start, offset), _SIXTEEN_BYTES)
            close = load(emit, self.close_mask, self._plus(mask_start, offset), _SIXTEEN_BYTES)
            data = load(emit, self.lanes.data, self._plus(start, offset), _SIXTEEN_BYTES)
            padded = emit.or_(emit.and_(data, keep), close)
            big_endian = shuffle(emit, padded, padded, [position ^ 3 for position in range(16)])
            block.append(emit.bitcast(big_endian, _FOUR_WORDS))

        is_last = emit.icmp_signed("<=", remaining, I32(ONE_BLOCK))
        length = emit.select(is_last, load(emit, self.lanes.bit_lengths, lane, I32), I32(0))
        block[3] = emit.or_(block[3], emit.insert_element(_FOUR_WORDS(0), length, I32(3)))
        return block

    def _four_rounds(self, message: _Message, step: int) -> None:
        emit = self.emit
        schedule = message.schedule
        if step >= 4:
            seven_back = shuffle(emit, schedule[step - 2], schedule[step - 1], (1, 2, 3, 4))
            partial = emit.add(self._instruction("msg1", schedule[step - 4], schedule[step - 3]), seven_back)
            schedule.append(self._instruction("msg2", partial, schedule[step - 1]))
        words = emit.add(schedule[step], _FOUR_WORDS(_ROUND_CONSTANTS[4 * step : 4 * step + 4]))
        last_two_words = shuffle(emit, words, words, (2, 3, 2, 3))
        # Two rounds turn the old FEBA into the new HGDC, so the vectors trade roles, and then trade back.
        message.hgdc = self._instruction("rnds2", message.hgdc, message.feba, words)
        message.feba = self._instruction("rnds2", message.feba, message.hgdc, last_two_words)

    def _instruction(self, name: str, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(_FOUR_WORDS, [_FOUR_WORDS] * len(operands))
        function = cgutils.get_or_insert_function(self.emit.module, signature, f"llvm.x86.sha256{name}")
        return self.emit.call(function, operands)

    def _transpose(self, rows: list[ir.Value]) -> list[ir.Value]:
        """Transpose 4 by 4 words, by interleaving the rows twice."""
        first_halves = (0, 4, 1, 5)
        second_halves = (2, 6, 3, 7)
        for _ in range(2):
            rows = [
                shuffle(self.emit, rows[0], rows[2], first_halves),
                shuffle(self.emit, rows[0], rows[2], second_halves),
                shuffle(self.emit, rows[1], rows[3], first_halves),
                shuffle(self.emit, rows[1], rows[3], second_halves),
            ]
        return rows

    def _plus(self, index: ir.Value, offset: int) -> ir.Value:
        return self.emit.add(index, I64(offset))
