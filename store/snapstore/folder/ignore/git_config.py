"""Reads the few settings of Git's that a scan needs. It starts Git only for what Git alone can tell."""

import os
import re
from collections.abc import Iterator

from snapstore.errors import MachineError
from snapstore.folder.ignore import globs
from snapstore.folder.ignore.patterns import lines_of, literal_pattern
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.objects.paths import printable
from snapstore.remedies import use_option

_DEEPEST_INCLUDE = 10
_SECTION = rb'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\s*\]'
_SETTING = rb"\s*([A-Za-z][\w-]*)\s*(?:=(.*)|$|[#;])"
_VALUE_PART = rb'"((?:[^"\\]|\\.)*)"|((?:[^"\\#;]|\\.)+)|[#;].*'
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"b": b"\b"}
_FALSE = (b"", b"0", b"false", b"no", b"off")
_CORE_KEYS = (b"excludesfile", b"ignorecase")
# Of `:(optional)` and `%(prefix)`, whose meaning depends on the version and the place of the installed Git.
_PATH_MAGIC = (b":(", b"%(")
_GIT_SECONDS = 30


def ignore_settings(top: bytes, git_dir: bytes, common_dir: bytes) -> tuple[bytes, bool]:
    """`core.excludesFile` and `core.ignoreCase` of the work tree `top`."""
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
    for_work_tree = _core_settings(os.path.join(git_dir, b"config.worktree"), git_dir, depth=0)
    if None in core.values() or any(for_work_tree) or _variables_may_matter():
        listed = _ask_git(top, git_dir, b"config", b"-z", b"--get-regexp", rb"^core\.").split(b"\0")
        entries = (entry.removeprefix(b"core.").partition(b"\n") for entry in listed)
        core = {key: value if has_value else b"true" for key, has_value, value in entries}
    excludes_file = core.get(b"excludesfile")
    if excludes_file and excludes_file.startswith(_PATH_MAGIC):
        # For a missing optional file, Git's other commands take the default, and not an earlier value.
        question = (b"config", b"-z", b"--type=path", b"--get", b"snapstore.path")
        excludes_file = (
            _ask_git(top, git_dir, b"-c", b"snapstore.path=" + excludes_file, *question)[:-1] or None
        )
    if excludes_file is None:
        excludes_file = os.path.join(config_home, b"git/ignore")
    return os.path.expanduser(excludes_file), (core.get(b"ignorecase") or b"").lower() not in _FALSE


def uses_sha256(common_dir: bytes) -> bool:
    text = read_outside_file(common_dir, b"config")
    return b"sha256" in text and (b"extensions", b"", b"objectformat", b"sha256") in _settings(text)


def _may_matter(text: bytes) -> bool:
    return any(word in text.lower() for word in (*_CORE_KEYS, b"include"))


def _variables_may_matter() -> bool:
    environment = os.environb
    names = [b"GIT_CONFIG_PARAMETERS"]
    if b"GIT_CONFIG_COUNT" in environment:
        names += (name for name in environment if name.startswith(b"GIT_CONFIG_KEY_"))
    return any(_may_matter(environment.get(name, b"")) for name in names)


def _core_settings(file: bytes, git_dir: bytes, depth: int) -> Iterator[tuple[bytes, bytes | None]]:
    """The value is None where only Git can tell whether the setting counts."""
    text = read_outside_file(file)
    # Most files set none of these keys, and compiling the parser would slow every command down.
    if depth > _DEEPEST_INCLUDE or not _may_matter(text):
        return
    for section, condition, key, value in _settings(text):
        if (section, condition) == (b"core", b"") and key in _CORE_KEYS:
            yield key, value
        elif key == b"path" and section in (b"include", b"includeif"):
            holds = section == b"include" or _holds(condition, file, git_dir)
            if holds is False:
                continue
            if value.startswith(_PATH_MAGIC):
                yield from dict.fromkeys(_CORE_KEYS).items()
                continue
            included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
            for inner_key, inner_value in _core_settings(included, git_dir, depth + 1):
                yield inner_key, inner_value if holds else None


def _ask_git(top: bytes, git_dir: bytes, *arguments: bytes) -> bytes:
    """Empty if Git finds no such setting."""
    import subprocess

    # Git's other variables could lead to another repository, as those of a hook do.
    variables = {
        k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG_") or not k.startswith("GIT_")
    }
    # Unless the repository is named, Git silently leaves out the settings of one that has another owner.
    command = [b"git", b"--git-dir", git_dir, *arguments]
    try:
        done = subprocess.run(
            command, cwd=top, env=variables, input=b"", capture_output=True, timeout=_GIT_SECONDS
        )
    except OSError as error:
        cause = f"it cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        cause = "it does not answer"
    else:
        if done.returncode == 0 or (done.returncode == 1 and not done.stderr):
            return done.stdout
        said = done.stderr.strip().partition(b"\n")[0]
        cause = f"it failed: {printable(said) or f'exit code {done.returncode}'}"
    message = f"only Git can tell which files its settings ignore in {printable(top)}, and {cause}"
    remedy = use_option("skips all ignore files", no_ignore=True)
    raise MachineError("git_failed", message, "make `git config --list` work there", remedy)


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


def _holds(condition: bytes, file: bytes, git_dir: bytes) -> bool | None:
    """None for a condition that is left to Git."""
    keyword, _, glob = condition.partition(b":")
    if keyword not in (b"gitdir", b"gitdir/i"):
        return None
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
