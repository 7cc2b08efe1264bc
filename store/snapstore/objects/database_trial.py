"""Uses every entry of the database in a process of its own, since LMDB crashes on some kinds of damage."""

import signal
import subprocess
import sys
from contextlib import closing

import lmdb

from snapstore.errors import DamageError, SnapstoreError
from snapstore.helper_process import start_module
from snapstore.objects import keys
from snapstore.objects.environment import OpenLmdb
from snapstore.objects.layout import Layout

_DAMAGED = 5
_CRASHES = (-signal.SIGABRT, -signal.SIGBUS, -signal.SIGFPE, -signal.SIGSEGV)


def check(layout: Layout) -> None:
    """Call it after `Database.check_structure`, which misses some damage within a page."""
    quiet = subprocess.DEVNULL
    process = start_module(__name__, layout.root, stdin=quiet, stdout=quiet, stderr=quiet)
    if process.wait() in (_DAMAGED, *_CRASHES):
        raise layout.lost_database("has an entry that cannot be read")


def _is_usable(layout: Layout) -> bool:
    # This process takes the lock itself, since it may outlive the one that started it.
    with layout.only_writer(), closing(OpenLmdb(layout, layout.database)) as environment:
        with environment.begin_read() as reading:
            if any(reading.get(key) != value for key, value in reading.cursor()):
                return False
        writing = environment.begin_write()
        writing.put(keys.IDENTITY, b"")
        writing.abort()
    return True


if __name__ == "__main__":
    try:
        sys.exit(0 if _is_usable(Layout(sys.argv[1])) else _DAMAGED)
    except SnapstoreError as error:
        sys.exit(_DAMAGED if isinstance(error, DamageError) else 1)
    except (lmdb.DiskError, lmdb.LockError, lmdb.MapFullError, lmdb.MemoryError, lmdb.ReadersFullError):
        sys.exit(1)
    except (lmdb.Error, MemoryError):
        sys.exit(_DAMAGED)
