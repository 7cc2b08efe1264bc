"""Export and import of a tar, against zstd alone on the same tar. Each tool writes to its standard output."""

import filecmp
from pathlib import Path

from snapstore import Store
from snapstore_bench.corpus import Corpus
from snapstore_bench.measure import SNAP, wrong_result
from snapstore_bench.peers import Snap, TarZstd

EXPORT, IMPORT = "export as a tar", "import of a stored tar"
DECOMPRESS, COMPRESS = "zstd -d of that tar", "zstd -T0 -3 of that tar"

_REPEATS = 3


def export_and_import(corpus: Corpus, snap: Snap, peer: TarZstd, folder: Path) -> None:
    """The project must be as it was at the last snapshot."""
    with Store.open(snap.state) as store:
        id = store.project(snap.project).resolve("@")
    tar, packed, written, unpacked = (folder / name for name in ("a.tar", "a.tar.zst", "written", "unpacked"))
    unpacked.mkdir(parents=True)
    export = [[*SNAP, "export", "@"]]
    snap.time(None, export)
    snap.meter.move_output(tar)
    peer.run([["tar", "-xf", tar]], unpacked)
    corpus.check_copy(unpacked, "snap export")

    def check_tar(who: str) -> None:
        snap.meter.move_output(written)
        if not filecmp.cmp(written, tar, shallow=False):
            raise wrong_result(who, "did not write the same tar again")
        written.unlink()
        filecmp.clear_cache()

    for _ in range(_REPEATS):
        # In a namespace, so that the project's log stays as the other jobs expect it.
        snap.time(IMPORT, [[*SNAP, "import", "--namespace", "tar", tar]])
        if snap.meter.output.decode().strip() != id:
            raise wrong_result("snap import", "did not give the id of the exported tree")
        peer.time(COMPRESS, [["zstd", "-T0", "-3", "--stdout", tar]])
        peer.meter.move_output(packed)
        snap.time(EXPORT, export)
        check_tar("snap export")
        peer.time(DECOMPRESS, [["zstd", "-d", "--stdout", packed]])
        check_tar("zstd")
    tar.unlink()
