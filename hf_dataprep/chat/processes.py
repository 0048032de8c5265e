"""Encodes the chats of a large job in worker processes, since reading, rendering and checking them holds the GIL.

Each process runs a copy of the job's own codec. What one cannot do is done again here, so errors are raised as usual.
"""

import logging
import threading
import time
from collections.abc import Iterator
from functools import partial

from hf_dataprep.chat.codec import ChatCodec, EncodedRows, InputRows, NeedsScratch
from hf_dataprep.chat.media import MEDIA_COLUMNS
from hf_dataprep.core.kernels import expecting
from hf_dataprep.core.processes import Copies, Failure
from hf_dataprep.pipeline.scratch import Scratch

logger = logging.getLogger(__name__)

# A process takes about a second to start. An input's size shows that this will pay, or else the work done so far.
_LEAST_BYTES = 16 << 20
_LEAST_BYTES_FOR_MISTRAL = 40 << 20  # whose formats need no rendering or checking
_LEAST_SECONDS = 3.0
_MOST_PROCESSES = 16  # the threads that parse rows and store ids can feed no more

_COLUMNS_FOR_THREADS = frozenset(["input_ids", *MEDIA_COLUMNS])


class ChatProcesses:
    """For a job with several threads. `num_bytes` is the size of its chats, as far as that is known."""

    def __init__(self, num_bytes: int) -> None:
        self._num_bytes = num_bytes
        self._seconds_on_threads = 0.0
        self._has_failed = False
        self._copies: Copies | None = None
        self._is_warm = False
        self._lock = threading.Lock()
        self._places = threading.Semaphore(_MOST_PROCESSES)

    def encode_gradually(self, codec: ChatCodec, given: InputRows, scratch: Scratch) -> Iterator[EncodedRows]:
        """As the codec's own."""
        least_bytes = _LEAST_BYTES if codec.template_name == "chat_template" else _LEAST_BYTES_FOR_MISTRAL
        is_due = self._num_bytes >= least_bytes or self._seconds_on_threads >= _LEAST_SECONDS
        is_able = codec.is_light and not self._has_failed and _COLUMNS_FOR_THREADS.isdisjoint(given.columns)
        if is_due and is_able and (lots := self._encode_in_a_process(codec, given)) is not None:
            yield from lots
            return

        with self._lock:
            if not self._is_warm:
                codec.warm_up()
                self._is_warm = True
        started = time.thread_time()
        yield from codec.encode_gradually(given, scratch)
        self._seconds_on_threads += time.thread_time() - started

    def _encode_in_a_process(self, codec: ChatCodec, given: InputRows) -> list[EncodedRows] | None:
        with self._lock:
            if self._copies is None:
                encode = partial(_encode, codec, max(self._num_bytes, _LEAST_BYTES))
                self._copies = Copies(encode, are_all_heard=False)
        padded_columns = frozenset(filter(given.has_padded_objects, given.columns))
        with self._places:
            lots: list[EncodedRows] | Failure | None
            lots = self._copies.call(given._replace(has_padded_objects=padded_columns.__contains__))
        if isinstance(lots, Failure):
            logger.info("A worker process failed (%s), so threads encode the other chats.", lots.message)
            self._has_failed = True
            self.close()
            return None
        return lots

    def close(self) -> None:
        if self._copies:
            self._copies.close()


def _encode(codec: ChatCodec, num_bytes: int, given: InputRows) -> list[EncodedRows] | None:
    """None if there are pictures, which only the job's own process is sure to reach."""
    try:
        with expecting(num_bytes):
            return list(codec.encode_gradually(given, scratch=None))
    except NeedsScratch:
        return None
