"""Cuts a large blob into chunks by its content, so that an edit changes only the chunks around it."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

from blake3 import blake3

from snapstore.objects.ids import blob_id
from snapstore.objects.index import Chunk
from snapstore.work import Pipeline, Work

_CHUNK_MIN = 128 << 10
_CHUNK_AVERAGE = 512 << 10
_CHUNK_MAX = 2 << 20


def cut(read: Callable[[int], bytes], store: Callable[[Chunk, bytes], None]) -> tuple[bytes, list[Chunk]]:
    """Hands each chunk to `store`. Returns the id of the whole and its chunks; an empty blob has one."""
    from pyfastcdc import FastCDC

    whole = blake3()
    chunks = []
    chunker = FastCDC(_CHUNK_AVERAGE, min_size=_CHUNK_MIN, max_size=_CHUNK_MAX)
    # Every byte is hashed twice. A single thread beside this one keeps the whole's pieces in order.
    with Work() as beside:
        hashing: Pipeline[object] = Pipeline(beside)
        for found in chunker.cut_stream(SimpleNamespace(read=read)):
            # The chunker reuses its buffer, so the piece must be a copy.
            piece = bytes(found.data)
            hashing.put(partial(whole.update, piece))
            chunks.append(Chunk(blob_id(piece), len(piece)))
            store(chunks[-1], piece)
        hashing.drain()
    if not chunks:
        chunks.append(Chunk(blob_id(b""), 0))
        store(chunks[-1], b"")
    return whole.digest(), chunks
