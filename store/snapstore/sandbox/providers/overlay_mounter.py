"""A small program that mounts overlays and then becomes another: overlay_mounter.py FD [PROGRAM ARG...]

FD is a file with the lower, the upper and the work folder of each overlay, each ended by a NUL. An overlay
is mounted on its own upper folder, in namespaces that only PROGRAM shares. It imports next to nothing,
since the sandbox waits for it.
"""

import ctypes
import os
import sys

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_NOSUID, _MS_NODEV = 2, 4


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    with open(int(sys.argv[1]), "rb") as listed:
        folders = listed.read().split(b"\0")[:-1]
    _enter_namespaces(libc)
    # Descriptors spare the escaping of commas and colons in the options. All are opened first, since an
    # overlay hides the upper folders of those that lie within it.
    opened = [
        b"/proc/self/fd/%d" % os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        for folder in folders
    ]
    for start in range(0, len(folders), 3):
        # Without `volatile`, the end of the sandbox would wait for the whole file system to be flushed.
        # With an index, one upper folder could not lie in another.
        options = b"userxattr,volatile,index=off,lowerdir=%s,upperdir=%s,workdir=%s"
        options %= tuple(opened[start : start + 3])
        flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV)
        _check(libc.mount(b"overlay", folders[start + 1], b"overlay", flags, options))
        # The kernel falls back to a read-only mount if it cannot use the work folder.
        if os.statvfs(folders[start + 1]).f_flag & os.ST_RDONLY:
            sys.exit("cannot mount an overlay: it would be read-only")
    if sys.argv[2:]:
        import _signal  # type: ignore[import-not-found]

        # Python has set these to be ignored, and the command would inherit that.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execve(sys.argv[2], sys.argv[2:], {})


def _enter_namespaces(libc: ctypes.CDLL) -> None:
    user, group = os.geteuid(), os.getegid()
    mapper = _start_mapping_all_groups() if user == 0 else None
    _check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{user} {user} 1")
    if mapper is not None:
        os.close(mapper)
    if mapper is None or os.wait()[1] != 0:
        _write("/proc/self/gid_map", f"{group} {group} 1")


def _start_mapping_all_groups() -> int:
    """Only a process that stays outside the namespace may. It waits until the descriptor is closed."""
    waiting, signalling = os.pipe()
    if os.fork() != 0:
        return signalling
    try:
        os.close(signalling)
        with open("/proc/self/gid_map") as own:
            ranges = "".join(f"{first} {first} {count}\n" for first, _, count in map(str.split, own))
        os.read(waiting, 1)
        _write(f"/proc/{os.getppid()}/gid_map", ranges)
        os._exit(0)
    finally:
        os._exit(1)


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def _check(result: int) -> None:
    if result != 0:
        sys.exit(f"cannot mount an overlay: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    main()
