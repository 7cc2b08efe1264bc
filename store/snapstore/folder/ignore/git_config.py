"""Reads the few settings of Git's that a scan needs, without Git."""

import os
import re
from collections.abc import Iterator

from snapstore.folder.ignore import globs
from snapstore.folder.ignore.patterns import lines_of, literal_pattern
from snapstore.folder.ignore.rule_files import read_outside_file

_DEEPEST_INCLUDE = 10
_SECTION = rb'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\s*\]'
_SETTING = rb"\s*([A-Za-z][\w-]*)\s*(?:=(.*)|$|[#;])"
_VALUE_PART = rb'"((?:[^"\\]|\\.)*)"|((?:[^"\\#;]|\\.)+)|[#;].*'
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"b": b"\b"}
_FALSE = (b"", b"0", b"false", b"no", b"off")
_CORE_KEYS = (b"excludesfile", b"ignorecase")


def ignore_settings(git_dir: bytes, common_dir: bytes) -> tuple[bytes, bool]:
    """`core.excludesFile` and `core.ignoreCase`."""
    environment = os.environb
    config_home = environment.get(b"XDG_CONFIG_HOME") or os.path.expanduser(b"~/.config")
    files = []
    if environment.get(b"GIT_CONFIG_NOSYSTEM", b"0").lower() in _FALSE:
        files.append(environment.get(b"GIT_CONFIG_SYSTEM", b"/etc/gitconfig"))
    if b"GIT_CONFIG_GLOBAL" in environment:
        files.append(environment[b"GIT_CONFIG_GLOBAL"])
    else:
        files += [os.path.join(config_home, b"git/config"), os.path.expanduser(b"~/.gitconfig")]
    files.append(os.path.join(common_dir, b"config"))

    core = {key: value for file in files for key, value in _core_settings(file, git_dir, depth=0)}
    excludes_file = core.get(b"excludesfile", os.path.join(config_home, b"git/ignore"))
    return os.path.expanduser(excludes_file), core.get(b"ignorecase", b"").lower() not in _FALSE


def uses_sha256(common_dir: bytes) -> bool:
    text = read_outside_file(common_dir, b"config")
    return b"sha256" in text and (b"extensions", b"", b"objectformat", b"sha256") in _settings(text)


def _core_settings(file: bytes, git_dir: bytes, depth: int) -> Iterator[tuple[bytes, bytes]]:
    text = read_outside_file(file)
    # Most files set none of these keys, and compiling the parser would slow every command down.
    if depth > _DEEPEST_INCLUDE or not any(word in text.lower() for word in (*_CORE_KEYS, b"include")):
        return
    for section, condition, key, value in _settings(text):
        if (section, condition) == (b"core", b""):
            yield key, value
        elif key == b"path" and (
            section == b"include" or (section == b"includeif" and _holds(condition, file, git_dir))
        ):
            included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
            yield from _core_settings(included, git_dir, depth + 1)


def _settings(text: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """The section, subsection, key and value of each setting. A key without a value is true."""
    section = subsection = b""
    for line in b"\n".join(lines_of(text)).replace(b"\\\n", b"").split(b"\n"):
        if header := re.match(_SECTION, line):
            section, subsection = header[1].lower(), header[2] or b""
            line = line[header.end() :]
        if setting := re.match(_SETTING, line):
            value = b"true" if setting[2] is None else _unquote(setting[2].strip())
            yield section, subsection, setting[1].lower(), value


def _unquote(value: bytes) -> bytes:
    parts = [(quoted, plain) for quoted, plain in re.findall(_VALUE_PART, value) if quoted or plain]
    joined = b"".join(quoted or plain for quoted, plain in parts)
    if parts and parts[-1][1]:
        joined = joined.rstrip()
    return re.sub(rb"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), joined)


def _holds(condition: bytes, file: bytes, git_dir: bytes) -> bool:
    keyword, _, glob = condition.partition(b":")
    if keyword not in (b"gitdir", b"gitdir/i"):
        return False
    glob = os.path.expanduser(glob)
    if glob.startswith(b"./"):
        glob = literal_pattern(os.path.dirname(os.path.realpath(file))[1:]).rstrip(b"/") + glob[1:]
    elif not glob.startswith(b"/"):
        glob = b"**/" + glob
    if glob.endswith(b"/"):
        glob += b"**"
    ignore_case = keyword == b"gitdir/i"
    expressions = (globs.translate(each, ignore_case=ignore_case) for each in {glob, _past_links(glob)})
    return any(
        re.fullmatch(expression, path.lower() if ignore_case else path)
        for expression in filter(None, expressions)
        for path in {os.path.realpath(git_dir), os.path.abspath(git_dir)}
    )


def _past_links(glob: bytes) -> bytes:
    """Resolves the folders before the first wildcard.

    Git also tries the path by which the shell reached the repository. A project is known only by its real
    path, and must have the same rules however it was reached, so the links are resolved in the glob instead.
    """
    folders = re.match(rb"/[^*?\[\\]*(?=/)", glob)
    if folders is None:
        return glob
    return literal_pattern(os.path.realpath(folders[0])[1:]).rstrip(b"/") + glob[folders.end() :]
