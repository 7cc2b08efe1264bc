"""Finds the value of `core.excludesFile` in Git's configuration files, without Git."""

import os
import re
from collections.abc import Iterator

from snapstore.folder.ignore import globs
from snapstore.folder.ignore.patterns import lines_of
from snapstore.folder.ignore.rule_files import read_outside_file

_DEEPEST_INCLUDE = 10
_SECTION = rb'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\s*\]'
_SETTING = rb"\s*([A-Za-z][\w-]*)\s*=(.*)"
_VALUE_PART = rb'"((?:[^"\\]|\\.)*)"|((?:[^"\\#;]|\\.)+)|[#;].*'
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"b": b"\b"}


def global_excludes_path(git_dir: bytes, common_dir: bytes) -> bytes:
    environment = os.environb
    config_home = environment.get(b"XDG_CONFIG_HOME") or os.path.expanduser(b"~/.config")
    files = []
    if environment.get(b"GIT_CONFIG_NOSYSTEM", b"0").lower() in (b"", b"0", b"false", b"no", b"off"):
        files.append(environment.get(b"GIT_CONFIG_SYSTEM", b"/etc/gitconfig"))
    if b"GIT_CONFIG_GLOBAL" in environment:
        files.append(environment[b"GIT_CONFIG_GLOBAL"])
    else:
        files += [os.path.join(config_home, b"git/config"), os.path.expanduser(b"~/.gitconfig")]
    files.append(os.path.join(common_dir, b"config"))

    path = os.path.join(config_home, b"git/ignore")
    for file in files:
        for value in _excludes_settings(file, git_dir, depth=0):
            path = os.path.expanduser(value)
    return path


def uses_sha256(common_dir: bytes) -> bool:
    text = read_outside_file(os.path.join(common_dir, b"config")) or b""
    return b"sha256" in text and (b"extensions", b"", b"objectformat", b"sha256") in _settings(text)


def _excludes_settings(file: bytes, git_dir: bytes, depth: int) -> Iterator[bytes]:
    text = read_outside_file(file) or b""
    # Most files say nothing on the subject, and compiling the parser would slow every command down.
    if depth > _DEEPEST_INCLUDE or not (b"excludesfile" in text.lower() or b"include" in text.lower()):
        return
    for section, condition, key, value in _settings(text):
        if (section, condition, key) == (b"core", b"", b"excludesfile"):
            yield value
        elif key == b"path" and (
            section == b"include" or (section == b"includeif" and _holds(condition, file, git_dir))
        ):
            included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
            yield from _excludes_settings(included, git_dir, depth + 1)


def _settings(text: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    section = subsection = b""
    for line in b"\n".join(lines_of(text)).replace(b"\\\n", b"").split(b"\n"):
        if header := re.match(_SECTION, line):
            section, subsection = header[1].lower(), header[2] or b""
            line = line[header.end() :]
        if setting := re.match(_SETTING, line):
            yield section, subsection, setting[1].lower(), _unquote(setting[2].strip())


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
        glob = os.path.dirname(os.path.realpath(file)) + glob[1:]
    elif not glob.startswith(b"/"):
        glob = b"**/" + glob
    if glob.endswith(b"/"):
        glob += b"**"
    expression = globs.translate(glob)
    flags = re.IGNORECASE if keyword == b"gitdir/i" else re.NOFLAG
    return expression is not None and re.fullmatch(expression, os.path.realpath(git_dir), flags) is not None
