"""`sha256_lanes.compress` on x86's SHA instructions, which beat vectors that are narrower than AVX-512.

They are slow on Intel while a wide register is in use, so this is a function of its own with 128-bit values only.
"""

from collections.abc import Sequence
from typing import Any

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba.core import cgutils
except ImportError as error:
    raise ImportError("The fast n-gram kernel needs numba.") from error

_I8, _I32, _I64 = map(ir.IntType, (8, 32, 64))
_WORDS, _BYTES = ir.VectorType(_I32, 4), ir.VectorType(_I8, 16)
_HALVES = (5, 4, 1, 0), (7, 6, 3, 2)  # the instructions hold the state as FEBA and HGDC
# Read from 64 - n on, the first keeps n bytes of a block, and the second closes them.
_KEEP, _CLOSE = b"\xff" * 64 + bytes(80), bytes(64) + b"\x80" + bytes(79)


class _Instructions:
    """Emits operations on vectors of four 32-bit words."""

    def __init__(self, emit: Any) -> None:
        self.emit = emit

    def at(self, pointer: Any, index: Any, step: int, kind: Any) -> Any:
        return self.emit.bitcast(self.emit.gep(pointer, [self.emit.add(index, index.type(step))]), kind.as_pointer())

    def load(self, pointer: Any, index: Any, step: int, kind: Any) -> Any:
        return self.emit.load(self.at(pointer, index, step, kind), align=1)

    def shuffle(self, first: Any, second: Any, order: Sequence[int]) -> Any:
        return self.emit.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(list(order)))

    def sha(self, name: str, *operands: Any) -> Any:
        signature = ir.FunctionType(_WORDS, [_WORDS] * len(operands))
        function = cgutils.get_or_insert_function(self.emit.module, signature, f"llvm.x86.sha256{name}")
        return self.emit.call(function, operands)

    def transpose(self, rows: list[Any]) -> list[Any]:
        for _ in range(2):
            rows = [self.shuffle(rows[i], rows[i + 2], order) for i in (0, 1) for order in ((0, 4, 1, 5), (2, 6, 3, 7))]
        return rows

    def padded_block(self, data: Any, masks: Sequence[Any], start: Any, remaining: Any, bit_length: Any) -> list[Any]:
        emit, block = self.emit, []
        cut = emit.sub(_I32(64), emit.select(emit.icmp_signed(">", remaining, _I32(64)), _I32(64), remaining))
        for step in range(0, 64, 16):
            keep, close = (self.load(mask, emit.zext(cut, _I64), step, _BYTES) for mask in masks)
            part = emit.or_(emit.and_(self.load(data, emit.zext(start, _I64), step, _BYTES), keep), close)
            block.append(emit.bitcast(self.shuffle(part, part, [place ^ 3 for place in range(16)]), _WORDS))
        length = emit.select(emit.icmp_signed("<", remaining, _I32(56)), bit_length, _I32(0))
        return [*block[:3], emit.or_(block[3], emit.insert_element(_WORDS(0), length, _I32(3)))]

    def four_rounds(self, state: list[Any], block: list[Any], t: int, constants: Sequence[int]) -> None:
        if t >= 4:
            middle = self.shuffle(block[t - 2], block[t - 1], (1, 2, 3, 4))
            block.append(
                self.sha("msg2", self.emit.add(self.sha("msg1", block[t - 4], block[t - 3]), middle), block[t - 1])
            )
        words = self.emit.add(block[t], _WORDS(list(constants[4 * t : 4 * t + 4])))
        state[1] = self.sha("rnds2", state[1], state[0], words)
        state[0] = self.sha("rnds2", state[0], state[1], self.shuffle(words, words, (2, 3, 2, 3)))


def is_faster(context: Any) -> bool:
    features = context.codegen().magic_tuple()[2].split(",")
    return "+sha" in features and "+avx512f" not in features


def emit_compress(context: Any, caller: Any, pointers: Sequence[Any], lanes: int, constants: Sequence[int]) -> None:
    module, signature = caller.module, ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
    function = ir.Function(module, signature, module.get_unique_name("sha256_x86"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    caller.call(function, pointers)

    emit = ir.IRBuilder(function.append_basic_block())
    x86, (state, data, *lane_arrays) = _Instructions(emit), function.args
    masks = [context.insert_const_bytes(module, mask) for mask in (_KEEP, _CLOSE)]
    with cgutils.for_range_slice(emit, _I64(0), _I64(lanes), _I64(4)) as (first, _):
        before = [x86.load(state, first, word * lanes, _WORDS) for word in range(8)]
        halves = [x86.transpose([before[word] for word in half]) for half in _HALVES]
        states = [list(pair) for pair in zip(*halves, strict=True)]
        for pair in (0, 1), (2, 3):  # two messages at once hide the instructions' latency
            blocks = [
                x86.padded_block(data, masks, *(x86.load(array, first, lane, _I32) for array in lane_arrays))
                for lane in pair
            ]
            for t in range(16):
                for lane, block in zip(pair, blocks, strict=True):
                    x86.four_rounds(states[lane], block, t, constants)
        is_active = emit.icmp_signed(">", x86.load(lane_arrays[1], first, 0, _WORDS), _WORDS(-9))
        for half, rows in zip(_HALVES, zip(*states, strict=True), strict=True):
            for word, change in zip(half, x86.transpose(list(rows)), strict=True):
                after = emit.add(before[word], emit.select(is_active, change, _WORDS(0)))
                emit.store(after, x86.at(state, first, word * lanes, _WORDS), align=1)
    emit.ret_void()
