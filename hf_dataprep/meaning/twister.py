"""The doubles of `numpy.random.RandomState(seed)`, bit for bit, from a Mersenne Twister that can skip ahead cheaply.

A map needs the numbers that come after its N×K table while it reads that table. Skipping to them, instead of drawing
and holding the table, keeps memory flat.
"""

import numpy as np

from hf_dataprep.engine.jit import kernel

_WORDS, _LAG = 624, 397
_DOUBLES = _WORDS // 2  # a double takes two words


@kernel
def _mix(word: int, following: int, lagged: int) -> np.uint32:
    joined = np.uint32((word & 0x80000000) | (following & 0x7FFFFFFF))
    return np.uint32(lagged ^ (joined >> 1) ^ (0x9908B0DF if following & 1 else 0))


@kernel
def _twist(state: np.ndarray, times: int) -> None:
    for _ in range(times):
        for i in range(_WORDS - _LAG):  # split where the lag wraps, so that both loops vectorise
            state[i] = _mix(state[i], state[i + 1], state[i + _LAG])
        for i in range(_WORDS - _LAG, _WORDS - 1):
            state[i] = _mix(state[i], state[i + 1], state[i - (_WORDS - _LAG)])
        state[_WORDS - 1] = _mix(state[_WORDS - 1], state[0], state[_LAG - 1])


@kernel
def _temper(word: np.uint32) -> np.uint32:
    word = np.uint32(word ^ (word >> 11))
    word = np.uint32(word ^ ((word << 7) & 0x9D2C5680))
    word = np.uint32(word ^ ((word << 15) & 0xEFC60000))
    return np.uint32(word ^ (word >> 18))


@kernel
def _fill(state: np.ndarray, used: int, out: np.ndarray) -> int:
    tempered = np.empty(_WORDS, np.uint32)
    done = 0
    while done < len(out):
        if used == _DOUBLES:
            _twist(state, 1)
            used = 0
        for i in range(_WORDS):
            tempered[i] = _temper(state[i])
        count = min(_DOUBLES - used, len(out) - done)
        words, target = tempered[2 * used :], out[done:]
        for i in range(count):
            high, low = np.int32(words[2 * i] >> 5), np.int32(words[2 * i + 1] >> 6)
            target[i] = (high * 2.0**26 + low) * 2.0**-53
        used += count
        done += count
    return used


class Doubles:
    """The stream of `RandomState(seed).random_sample`, from its number `skip` on."""

    def __init__(self, seed: int, skip: int = 0) -> None:
        self._state = np.array(np.random.RandomState(seed).get_state(legacy=False)["state"]["key"], np.uint32)
        twists = -(-skip // _DOUBLES)
        _twist(self._state, twists)
        self._used = skip - (twists - 1) * _DOUBLES

    def fill(self, out: np.ndarray) -> np.ndarray:
        """Overwrite a contiguous float64 array with the next numbers."""
        self._used = _fill(self._state, self._used, out.reshape(-1))
        return out

    def generator(self) -> np.random.RandomState:
        """A private NumPy generator that carries on from here."""
        generator = np.random.RandomState(0)
        generator.set_state(("MT19937", self._state, 2 * self._used, 0, 0.0))
        return generator
