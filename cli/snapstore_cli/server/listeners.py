"""What comes before a server starts: the check for its libraries, its certificate and its socket."""

import ipaddress
import os
import socket
import ssl
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import NoReturn

from snapstore import InputError, MachineError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_BACKLOG = 512


def require_libraries() -> None:
    if not all(map(find_spec, ("pygments", "starlette", "uvicorn"))):
        hint = "install snapstore with its extra: `pip install '.[serve]'`"
        raise MachineError("missing_extra", "the HTTP server's libraries are not installed", hint)


def is_loopback(host: str) -> bool:
    """Any name but `localhost` may resolve to anything."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:
        message = f"the key in {key or certificate} has a passphrase"
        raise InputError("bad_file", message, "`openssl pkey` writes a copy without one")

    for path in filter(None, (certificate, key)):
        if not os.path.exists(path):
            raise InputError("unknown_path", f"{path} does not exist", "give a file in the PEM format")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        cause = (
            "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        )
        message = f"cannot use {certificate} with the key in {key or 'the same file'}: {cause}"
        raise InputError("bad_file", message, "`--tls-cert` and `--tls-key` take PEM files") from None
    return context


def on_tcp(host: str | None, port: int) -> socket.socket:
    address = ((host or "127.0.0.1").strip("[]"), port)
    try:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        message = f"cannot listen on {address[0]}, port {address[1]}: {getattr(error, 'strerror', error)}"
        raise MachineError("io", message, "choose another `--host` or `--port`") from None


@contextmanager
def on_unix_socket(path: str) -> Iterator[socket.socket]:
    # A server that was killed leaves its socket behind.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) != 0:
            os.unlink(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError as error:
            message = f"cannot listen on {path}: {error.strerror or error}"
            raise MachineError("io", message, "choose another `--socket`") from None
        try:
            os.chmod(path, 0o600)
            listener.listen(_BACKLOG)
            yield listener
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)


def url(listener: socket.socket, scheme: str = "http") -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{os.path.abspath(listener.getsockname())}"
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
