"""zstd frames, alone or as a change to a base."""

import threading
from contextlib import suppress

_LEVEL = 1
_DENSE_LEVEL = 5
# This table fits the CPU's first cache. On source code that saves a tenth of the time, and adds 7% in size.
_QUICK_HASH_LOG = 12
_LEAST_WINDOW_LOG = 13

# A compressor or decompressor that threads share crashes the process.
_per_thread = threading.local()


def compress_frame(content: bytes) -> bytes:
    return _compress("usual", content, _LEVEL)


def compress_quickly(content: bytes) -> bytes:
    return _compress("quick", content, _LEVEL, _QUICK_HASH_LOG)


def compress_densely(content: bytes) -> bytes:
    return _compress("dense", content, _DENSE_LEVEL)


def _compress(name: str, content: bytes, level: int, hash_log: int = 0) -> bytes:
    if (compressor := getattr(_per_thread, name, None)) is None:
        import zstandard

        parameters = zstandard.ZstdCompressionParameters(compression_level=level, hash_log=hash_log)
        setattr(_per_thread, name, compressor := zstandard.ZstdCompressor(compression_params=parameters))
    return compressor.compress(content)


def recompress_frame(stored: bytes, size: int) -> bytes:
    """The same content in fewer bytes, or else `stored`. A damaged frame stays as it is, for `verify`."""
    with suppress(ValueError):
        dense = compress_densely(content := decompress_frame(stored, size))
        # This is about to become the only copy.
        if len(dense) < len(stored) and decompress_frame(dense, size) == content:
            return dense
    return stored


def compress_delta(content: bytes, base: bytes) -> bytes:
    import zstandard

    # With the level's own window and hash table, zstd finds nothing in a base over about half a MiB.
    window_log = max(_LEAST_WINDOW_LOG, (len(base) + len(content)).bit_length())
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, source_size=len(content), dict_size=len(base), window_log=window_log, hash_log=window_log - 3
    )
    dictionary = zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdCompressor(dict_data=dictionary, compression_params=parameters).compress(content)


def declared_size(stored: bytes) -> int:
    """-1 if it is no frame, or declares none."""
    import zstandard

    with suppress(zstandard.ZstdError):
        return zstandard.frame_content_size(stored)
    return -1


def decompress_frame(stored: bytes, size: int, base: bytes | None = None) -> bytes:
    """Raises ValueError, whose text completes a sentence that begins with "a frame"."""
    import zstandard

    try:
        # zstandard allocates whatever a frame declares, and ignores any limit that it is given.
        if zstandard.frame_content_size(stored) != size:
            raise ValueError("declares another size than its index")
        if base is not None:
            dictionary = zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
            return zstandard.ZstdDecompressor(dict_data=dictionary).decompress(stored)
        if not hasattr(_per_thread, "decompressor"):
            _per_thread.decompressor = zstandard.ZstdDecompressor()
        content: bytes = _per_thread.decompressor.decompress(stored)
    except zstandard.ZstdError as error:
        raise ValueError(f"cannot be decompressed ({error})") from None
    return content
