"""Hands a command to the resident process, if there is one. It runs first, so it imports almost nothing."""

import os
import sys

from snapstore_cli import command_word

READY, DECLINED, PAGE, EXIT = b"R", b"D", b"P", b"X"

_PATIENCE_SECONDS = 0.5
_MACHINE_FAILED = 6


def socket_folder(store: str) -> str:
    return os.path.join(store, "watchers")


def address(folder_fd: int) -> str:
    return f"/proc/self/fd/{folder_fd}/commands"


def identity() -> str:
    """What must be the same in both processes, since it is settled when Python starts."""
    installed = os.stat(__file__)
    encodings = sys.getfilesystemencoding(), sys.stderr.encoding
    return repr((installed.st_ino, installed.st_ctime_ns, sys.prefix, encodings, os.getenv("SNAPSTORE_PURE")))


def is_served(argv: list[str]) -> bool:
    return command_word.name(argv) in ("snapshot", "status") or command_word.is_hook_run(argv)


def try_command(argv: list[str]) -> int | None:
    """Returns its exit code, or None if nothing was done."""
    if sys.platform != "linux" or not is_served(argv):
        return None
    try:
        folder = os.open(socket_folder(_likely_store(argv)), os.O_PATH)
    except (OSError, ValueError):
        return None
    try:
        return _hand_over(address(folder), argv)
    finally:
        os.close(folder)


def _likely_store(argv: list[str]) -> str:
    """A wrong guess does no harm: the command finds its store for itself."""
    if "--store" in argv[:-1]:
        return argv[argv.index("--store") + 1]
    return default_store()


def default_store() -> str:
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.path.expanduser(os.environ.get("SNAPSTORE_DIR") or f"{data_home}/snapstore")


def _hand_over(resident: str, argv: list[str]) -> int | None:
    import _socket
    import marshal

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        try:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect(resident)
            peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
            if int.from_bytes(peer[4:8], sys.byteorder) != os.geteuid() or connection.recv(1) != READY:
                return None
            os.umask(umask := os.umask(0o077))
            request = marshal.dumps((identity(), argv, dict(os.environb), umask))
            here = os.open(".", os.O_PATH)
            descriptors = b"".join(fd.to_bytes(4, sys.byteorder) for fd in (0, 1, 2, here))
            connection.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        except OSError:
            return None
        connection.settimeout(None)
        while True:
            try:
                answer, attached, _, _ = connection.recvmsg(2, _socket.CMSG_SPACE(4))
                if answer != PAGE:
                    break
                _page(int.from_bytes(attached[0][2], sys.byteorder))
            except KeyboardInterrupt:
                connection.shutdown(_socket.SHUT_WR)
            except ConnectionError:
                answer = b""
                break
    finally:
        connection.close()
    if answer[:1] == EXIT:
        return answer[1]
    if answer == DECLINED:
        return None
    sys.stderr.write(
        "error: the process that was carrying this command out was killed\n"
        "hint: run it again; `snap log` shows whether a snapshot was recorded\n"
    )
    return _MACHINE_FAILED


def _page(fd: int) -> None:
    """A pager must belong to the terminal's session, so it is started here."""
    from snapstore_cli.output.pager import run_pager

    with open(fd, "rb") as lines:
        if not run_pager(lines):
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
