"""SHA-256 of many messages side by side, as a numba intrinsic.

It is written in LLVM's portable vector types, so it compiles to AVX-512, AVX2 or NEON, whichever the machine has.
The state stays in registers for all 64 rounds, which numba's own loops over arrays do not achieve.
"""

from math import isqrt
from typing import Any

from .sha256_x86 import emit_compress, is_faster

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("The fast n-gram kernel needs numba.") from error

LANES = 16  # messages in one vector: as many as a block has words, so that transposing is square

_PRIMES = [n for n in range(2, 312) if all(n % d for d in range(2, isqrt(n) + 1))]
INITIAL_STATE = tuple(isqrt(prime << 64) % 2**32 for prime in _PRIMES[:8])
_ROUND_CONSTANTS = [int(prime ** (1 / 3) % 1 * 2**32) for prime in _PRIMES]

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WORDS, _BYTES = ir.VectorType(_I32, LANES), ir.VectorType(_I8, 64)


class _Vectors:
    """Emits operations on vectors of sixteen 32-bit words."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def load(self, pointer: Any, index: Any, kind: Any) -> Any:
        return self.builder.load(self.builder.bitcast(self.builder.gep(pointer, [index]), kind.as_pointer()), align=1)

    def store(self, value: Any, pointer: Any, index: Any) -> None:
        self.builder.store(value, self.builder.bitcast(self.builder.gep(pointer, [index]), _WORDS.as_pointer()), 1)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(order)), order))

    def add(self, total: Any, *terms: Any) -> Any:
        for term in terms:
            total = self.builder.add(total, term)
        return total

    def rotate(self, words: Any, bits: int) -> Any:
        signature = ir.FunctionType(_WORDS, [_WORDS] * 3)
        funnel_shift = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.fshr.v16i32")
        return self.builder.call(funnel_shift, [words, words, _WORDS(bits)])

    def sigma(self, words: Any, first: int, second: int, last: int, *, shift: bool = False) -> Any:
        third = self.builder.lshr(words, _WORDS(last)) if shift else self.rotate(words, last)
        return self.builder.xor(self.builder.xor(self.rotate(words, first), self.rotate(words, second)), third)

    def padded_block(self, data: Any, start: Any, remaining: Any) -> Any:
        """64 bytes as big-endian words, cut after `remaining` bytes and closed with 0x80."""
        emit = self.builder
        cut = emit.select(emit.icmp_signed(">", remaining, _I32(64)), _I32(64), remaining)
        cut = emit.insert_element(_BYTES(None), emit.trunc(cut, _I8), _I32(0))
        cut = self.shuffle(cut, cut, [0] * 64)
        places = _BYTES(list(range(64)))
        padding = emit.select(emit.icmp_signed("==", places, cut), _BYTES(0x80), _BYTES(0))
        block = emit.select(emit.icmp_signed("<", places, cut), self.load(data, start, _BYTES), padding)
        return emit.bitcast(self.shuffle(block, block, [place ^ 3 for place in range(64)]), _WORDS)

    def transpose(self, rows: list[Any]) -> list[Any]:
        for step in (1, 2, 4, 8):
            low = [LANES + i - step if i & step else i for i in range(LANES)]
            high = [LANES + i if i & step else i + step for i in range(LANES)]
            rows = [self.shuffle(rows[i & ~step], rows[i | step], high if i & step else low) for i in range(LANES)]
        return rows

    def rounds(self, state: list[Any], words: list[Any]) -> list[Any]:
        emit = self.builder
        a, b, c, d, e, f, g, h = state
        for t, constant in enumerate(_ROUND_CONSTANTS):
            if t >= 16:
                early = self.sigma(words[t - 15], 7, 18, 3, shift=True)
                late = self.sigma(words[t - 2], 17, 19, 10, shift=True)
                words.append(self.add(words[t - 16], early, words[t - 7], late))
            choice = emit.xor(g, emit.and_(e, emit.xor(f, g)))
            majority = emit.or_(emit.and_(a, b), emit.and_(c, emit.or_(a, b)))
            mixed = self.add(words[t], _WORDS(constant), h, choice, self.sigma(e, 6, 11, 25))
            new_a, new_e = self.add(self.sigma(a, 2, 13, 22), majority, mixed), self.add(d, mixed)
            a, b, c, d, e, f, g, h = new_a, a, b, c, new_e, e, f, g
        return [self.add(old, new) for old, new in zip(state, (a, b, c, d, e, f, g, h), strict=True)]


@intrinsic
def compress(_: Any, state: Any, data: Any, starts: Any, remaining: Any, bit_lengths: Any) -> Any:
    """Feed one block of each of `LANES` messages into `state`, uint32 [word * LANES + lane].

    Lane i reads 64 bytes at `data[starts[i]]`, of which `remaining[i]` belong to its message. From -8 to -1, only the
    length is left to add; at -9 the lane is finished, and its state is kept. All four lane arrays are int32.
    """

    def generate(context: Any, emit: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, emit, array).data
            for kind, array in zip(signature.args, arguments, strict=True)
        ]
        if is_faster(context):
            emit_compress(context, emit, pointers, LANES, _ROUND_CONSTANTS)
            return context.get_dummy_value()
        state, data, starts, remaining, bit_lengths = pointers
        vectors = _Vectors(emit)
        blocks = [
            vectors.padded_block(data, vectors.load(starts, _I64(i), _I32), vectors.load(remaining, _I64(i), _I32))
            for i in range(LANES)
        ]
        words = vectors.transpose(blocks)
        left = vectors.load(remaining, _I64(0), _WORDS)
        is_last = emit.icmp_signed("<", left, _WORDS(56))
        words[15] = emit.select(is_last, vectors.load(bit_lengths, _I64(0), _WORDS), words[15])
        before = [vectors.load(state, _I64(word * LANES), _WORDS) for word in range(8)]
        is_active = emit.icmp_signed(">", left, _WORDS(-9))
        for word, after in enumerate(vectors.rounds(before, words)):
            vectors.store(emit.select(is_active, after, before[word]), state, _I64(word * LANES))
        return context.get_dummy_value()

    return types.void(state, data, starts, remaining, bit_lengths), generate
