"""`sha256_lanes.compress` on x86's SHA instructions, which beat vectors that are narrower than AVX-512.

They are slow on Intel while a wide register is in use, so this is a function of its own with 128-bit values only.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .intrinsics import I8, I32, I64, load, shuffle, store

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba.core import cgutils
    from numba.core.base import BaseContext
except ImportError as error:
    raise ImportError("The fast n-gram kernel needs numba.") from error

ONE_BLOCK = 55  # the most bytes that leave room in a block for the closing 0x80 and the length
FINISHED = -9  # as a lane's remaining bytes: its state is kept as it is

_FOUR_WORDS = ir.VectorType(I32, 4)
_SIXTEEN_BYTES = ir.VectorType(I8, 16)

# The instructions hold the state's words A to H in two vectors, in this order.
_FEBA = (5, 4, 1, 0)
_HGDC = (7, 6, 3, 2)

# Read from byte 64 - n on, the first keeps n bytes of a block, and the second puts 0x80 after them.
_KEEP_MASK = b"\xff" * 64 + bytes(80)
_CLOSE_MASK = bytes(64) + b"\x80" + bytes(79)


class Lanes(NamedTuple):
    """Pointers to the arrays of messages that are hashed side by side. The last three have an int32 for each lane."""

    state: ir.Value  # uint32, [word, lane]
    data: ir.Value  # the bytes of all the messages
    starts: ir.Value  # where in `data` the lane's next block starts
    remaining: ir.Value  # the message's bytes from there on. From -1 to -8, only its length is left to add
    bit_lengths: ir.Value  # the length of the whole message


@dataclass
class _Message:
    """One lane during the rounds."""

    feba: ir.Value
    hgdc: ir.Value
    schedule: list[ir.Value]  # four words a vector: the block's at first, then those derived from them


def has_faster_instructions(context: BaseContext) -> bool:
    _triple, _processor, feature_list = context.codegen().magic_tuple()
    features = feature_list.split(",")
    return "+sha" in features and "+avx512f" not in features


def emit_x86_compress(
    context: BaseContext, caller: ir.IRBuilder, lanes: Lanes, num_lanes: int, round_constants: Sequence[int]
) -> None:
    """Emit the function, and a call to it."""
    module = caller.module
    signature = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in lanes])
    function = ir.Function(module, signature, module.get_unique_name("sha256_x86"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    caller.call(function, lanes)

    emit = ir.IRBuilder(function.append_basic_block())
    body = _Body(
        emit=emit,
        lanes=Lanes(*function.args),
        num_lanes=num_lanes,
        round_constants=round_constants,
        keep_mask=context.insert_const_bytes(module, _KEEP_MASK),
        close_mask=context.insert_const_bytes(module, _CLOSE_MASK),
    )
    with cgutils.for_range_slice(emit, I64(0), I64(num_lanes), I64(4)) as (first_lane, _):
        body.compress_four(first_lane)
    emit.ret_void()


@dataclass
class _Body:
    """Emits the inside of the function."""

    emit: ir.IRBuilder
    lanes: Lanes
    num_lanes: int
    round_constants: Sequence[int]
    keep_mask: ir.Value
    close_mask: ir.Value

    def compress_four(self, first_lane: ir.Value) -> None:
        """Four lanes are one vector of each word of the state, so they are loaded and stored together."""
        emit = self.emit
        state_indices = [self._plus(first_lane, word * self.num_lanes) for word in range(8)]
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
        words = emit.add(schedule[step], _FOUR_WORDS(list(self.round_constants[4 * step : 4 * step + 4])))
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
