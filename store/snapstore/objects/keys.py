"""The first byte of every database key. docs/format.md describes the rest of each key and its value."""

IDENTITY = b"I"
BLOB = b"b"
TREE = b"t"
PACK = b"k"
PROJECT = b"p"
LOG = b"l"
TAG = b"g"
CACHED_ROOT = b"c"
CACHED_FOLDER = b"s"
WATCH_SUMMARY = b"n"
RUN = b"N"
RESULT = b"O"
WRITE = b"U"
COMMENT = b"C"
JOURNAL = b"J"
IDLE_WORKSPACE = b"w"
SENSITIVE_PATHS = b"x"
SEARCHED_HISTORY = b"h"
TRUST = b"T"
QUEUE = b"q"
TASK = b"Q"
EXCHANGED = b"R"
HOUSEKEEPING = b"H"
INCOMPLETE_TREE = b"d"
INCOMPLETE_BLOB = b"e"
COMMIT_NUMBER = b"W"
OPEN_PACK = b"A"

STAT_CACHE = (CACHED_ROOT, CACHED_FOLDER, WATCH_SUMMARY)
_INDEX = (BLOB, INCOMPLETE_BLOB, TREE, INCOMPLETE_TREE)
DERIVED = frozenset(
    key[0] for key in (IDENTITY, COMMIT_NUMBER, OPEN_PACK, SEARCHED_HISTORY, *_INDEX, *STAT_CACHE)
)
"""A repair works these out. Every other key is durable: it has a checksum, and a copy in `records`."""
