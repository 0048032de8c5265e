"""SHA-256 (FIPS 180-4) of many messages side by side, as a numba intrinsic. Each message has a lane of a vector.

It is written in LLVM's portable vector types, so it compiles to AVX-512, AVX2 or NEON, whichever the machine has.
The state stays in registers for all 64 rounds, which numba's own loops over arrays do not achieve.

"Block" and "word" are the standard's terms here: 64 bytes of a message, and a 32-bit number.
"""

from math import isqrt

from .intrinsics import I8, I32, I64, Definition, Values, as_pointers, load, shuffle, store
from .sha256_x86 import FINISHED, ONE_BLOCK, Lanes, emit_x86_compress, has_faster_instructions

try:  # outside `try`, transformers would refuse to load a saved model without numba
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("The fast n-gram kernel needs numba.") from error

LANES = 16  # as many as a block has words, so that transposing is square

# The standard's constants are the first 32 bits of the fractions of the square and cube roots of the first primes.
_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, isqrt(n) + 1))]
INITIAL_STATE = tuple(isqrt(prime << 64) % 2**32 for prime in _PRIMES[:8])
_ROUND_CONSTANTS = [int(prime ** (1 / 3) % 1 * 2**32) for prime in _PRIMES]

_WORDS = ir.VectorType(I32, LANES)
_BYTES = ir.VectorType(I8, 64)


@intrinsic
def compress(
    _: Context,
    state: types.Array,
    data: types.Array,
    starts: types.Array,
    remaining: types.Array,
    bit_lengths: types.Array,
) -> Definition:
    """Feed one block of each of `LANES` messages into `state`. `Lanes` explains the arguments."""

    def generate(context: BaseContext, emit: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        lanes = Lanes(*as_pointers(context, emit, signature, arguments))
        if has_faster_instructions(context):
            emit_x86_compress(context, emit, lanes, LANES, _ROUND_CONSTANTS)
        else:
            _emit_compress(emit, lanes)
        return context.get_dummy_value()

    return types.void(state, data, starts, remaining, bit_lengths), generate


def _emit_compress(emit: ir.IRBuilder, lanes: Lanes) -> None:
    blocks = [_padded_block(emit, lanes, lane) for lane in range(LANES)]
    words = _transpose(emit, blocks)  # now a vector holds the same word of every message

    # A message's last block ends with its length.
    remaining = load(emit, lanes.remaining, I64(0), _WORDS)
    is_last = emit.icmp_signed("<=", remaining, _WORDS(ONE_BLOCK))
    words[15] = emit.select(is_last, load(emit, lanes.bit_lengths, I64(0), _WORDS), words[15])

    before = [load(emit, lanes.state, I64(word * LANES), _WORDS) for word in range(8)]
    after = _rounds(emit, before, words)
    is_active = emit.icmp_signed(">", remaining, _WORDS(FINISHED))
    for word in range(8):
        store(emit, lanes.state, I64(word * LANES), emit.select(is_active, after[word], before[word]))


def _padded_block(emit: ir.IRBuilder, lanes: Lanes, lane: int) -> ir.Value:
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
    return emit.bitcast(big_endian, _WORDS)


def _transpose(emit: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Transpose 16 by 16 words: swap the off-diagonal quarters of squares with sides of 2, 4, 8 and 16."""
    for half in (1, 2, 4, 8):
        upper = [LANES + column - half if column & half else column for column in range(LANES)]
        lower = [LANES + column if column & half else column + half for column in range(LANES)]
        rows = [
            shuffle(emit, rows[row & ~half], rows[row | half], lower if row & half else upper) for row in range(LANES)
        ]
    return rows


def _rounds(emit: ir.IRBuilder, state: list[ir.Value], words: list[ir.Value]) -> list[ir.Value]:
    """The state after the 64 rounds. The letters are the standard's."""
    a, b, c, d, e, f, g, h = state
    for t, constant in enumerate(_ROUND_CONSTANTS):
        if t >= 16:
            sigma0 = _small_sigma(emit, words[t - 15], 7, 18, shift=3)
            sigma1 = _small_sigma(emit, words[t - 2], 17, 19, shift=10)
            words.append(_add(emit, words[t - 16], sigma0, words[t - 7], sigma1))
        choice = emit.xor(g, emit.and_(e, emit.xor(f, g)))
        majority = emit.or_(emit.and_(a, b), emit.and_(c, emit.or_(a, b)))
        t1 = _add(emit, words[t], _WORDS(constant), h, choice, _big_sigma(emit, e, 6, 11, 25))
        t2 = _add(emit, _big_sigma(emit, a, 2, 13, 22), majority)
        a, b, c, d, e, f, g, h = emit.add(t2, t1), a, b, c, emit.add(d, t1), e, f, g
    return [emit.add(old, new) for old, new in zip(state, (a, b, c, d, e, f, g, h), strict=True)]


def _add(emit: ir.IRBuilder, total: ir.Value, *terms: ir.Value) -> ir.Value:
    for term in terms:
        total = emit.add(total, term)
    return total


def _rotate(emit: ir.IRBuilder, words: ir.Value, bits: int) -> ir.Value:
    signature = ir.FunctionType(_WORDS, [_WORDS] * 3)
    funnel_shift = cgutils.get_or_insert_function(emit.module, signature, "llvm.fshr.v16i32")
    return emit.call(funnel_shift, [words, words, _WORDS(bits)])


def _small_sigma(emit: ir.IRBuilder, words: ir.Value, first: int, second: int, shift: int) -> ir.Value:
    rotated = emit.xor(_rotate(emit, words, first), _rotate(emit, words, second))
    return emit.xor(rotated, emit.lshr(words, _WORDS(shift)))


def _big_sigma(emit: ir.IRBuilder, words: ir.Value, first: int, second: int, third: int) -> ir.Value:
    rotated = emit.xor(_rotate(emit, words, first), _rotate(emit, words, second))
    return emit.xor(rotated, _rotate(emit, words, third))
