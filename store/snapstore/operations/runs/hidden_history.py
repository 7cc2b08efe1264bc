"""Keeps a run from reading hidden files through Git, whose objects it can read without exception."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from subprocess import TimeoutExpired

from snapstore.compare.skipped import RULE_REASONS, SkippedOnDisk
from snapstore.errors import MachineError
from snapstore.folder.ignore import git_config
from snapstore.folder.ignore.hidden import HiddenRules
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.git import scratch
from snapstore.git.history_search import HistorySearch, Searched
from snapstore.git.source import Repository
from snapstore.history.projects import ProjectRef
from snapstore.notices import Notice, notice
from snapstore.objects import keys, paths
from snapstore.objects.blobs import BlobReader
from snapstore.sandbox.secrets import reason_by_content, reason_by_name
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.protocol import Loan

_MOST_NAMED = 5
# With `--git` the search only decides about a warning, which is not worth a long wait.
_SECONDS_FOR_A_WARNING = 2.0
_MOST_HASHED, _LARGEST_HASHED = 500, 256 << 10


class HiddenHistory:
    def __init__(
        self,
        session: Session,
        project: ProjectRef,
        rules: HiddenRules,
        loan: Loan,
        absent: list[SkippedOnDisk],
        secrets: Collection[bytes],
    ) -> None:
        """`absent` is what the run's tree lacks of the project. `secrets` are known by their content."""
        self._objects, self._project, self._rules, self._loan = session.objects, project, rules, loan
        self._lent, self._masked = frozenset(loan.paths), frozenset(loan.masked)
        ignored = [item for item in absent if item.reason in RULE_REASONS and not self._is_lent(item.path)]
        files = (item.path for item in ignored if not item.is_folder)
        self._secrets = {path for path in files if path in secrets or reason_by_name(path)}
        strict = rules.sparing_tools()
        self._hidden_files = [*(i.path for i in ignored if strict.hides(i.path, i.is_folder)), *loan.masked]

    def may_lend(self, notices: list[Notice], work: Work, *, is_demanded: bool) -> bool:
        """False if the loan's repositories may give a hidden file away, and are not demanded."""
        shown: set[bytes] = set()
        problem = None
        try:
            for source in self._loan.repositories:
                shown |= self._search(source, work, _SECONDS_FOR_A_WARNING if is_demanded else None)
        except TimeoutExpired:
            problem = "its history is too long for a quick search"
        except MachineError as error:
            if error.kind != "git_failed":
                raise
            problem = error.message
        if (shown or problem) and not is_demanded:
            cause = f"it holds {paths.listed(sorted(shown), _MOST_NAMED)}, which the run must not read"
            cause = cause if shown else f"it may hold paths that the run must not read ({problem})"
            message = f"the workspace has no Git repository: {cause}; `--git` lends it anyway"
            notices.append(notice("no_repository", message, *sorted(shown)))
            return False
        if visible := sorted(shown):
            message = f"Git's history holds {paths.listed(visible, _MOST_NAMED)}, which the run excludes"
            notices.append(
                notice("history_visible", f"{message} but can read there; see `--no-git`", *visible)
            )
        elif problem:
            notices.append(notice("history_visible", f"Git may show paths that the run excludes: {problem}"))
        return True

    def _is_lent(self, path: bytes) -> bool:
        return paths.is_within(path, self._lent) and not paths.is_within(path, self._masked)

    def _search(self, source: Repository, work: Work, seconds: float | None) -> set[bytes]:
        """The paths that it gives away."""
        own_secrets = [path for path in self._secrets if _is_in(source, path)]
        literal = (b":(literal)" + source.from_top(path) for path in own_secrets)
        if not (pathspecs := {*_pathspecs(self._rules, source), *literal}):
            return set()
        search = HistorySearch(source, work, seconds)
        versions = [
            (path, id) for path, ids in self._history(search, source, pathspecs).items() for id in ids
        ]
        in_history = self._hidden(source, versions + search.in_index(pathspecs))
        existing = search.existing({id for _, id in in_history})
        readable = {(path, id) for path, id in in_history if id in existing}
        readable |= self._committed_by_run(search, source, pathspecs)
        present = self._present_ids(source, own_secrets)
        shown = {path for path, id in readable if self._rules.hides(path) or present.get(path) == id}
        for path, id in readable:
            if path not in shown and _is_secret(path, search.content(id)):
                shown.add(path)
        staged = search.only_staged({id for path, id in present.items() if path not in shown})
        return shown | {path for path, id in present.items() if id in staged}

    def _history(
        self, search: HistorySearch, source: Repository, pathspecs: set[bytes]
    ) -> dict[bytes, set[bytes]]:
        key = keys.SEARCHED_HISTORY + self._project.key + hashlib.sha256(source.folder).digest()
        with self._objects.database.reading() as transaction:
            earlier = transaction.load(key, Searched) or Searched()
        if (searched := search.updated(earlier, pathspecs)) != earlier:
            with self._objects.database.writing() as transaction:
                transaction.save(key, searched)
        return searched.found

    def _hidden(self, source: Repository, versions: list[tuple[bytes, bytes]]) -> set[tuple[bytes, bytes]]:
        inside = {name: source.in_project(name) for name, _ in versions}
        hidden = {name: p for name, p in inside.items() if p and (p in self._secrets or self._rules.hides(p))}
        return {
            (hidden[name], id) for name, id in versions if name in hidden and not self._is_lent(hidden[name])
        }

    def _committed_by_run(
        self, search: HistorySearch, source: Repository, pathspecs: set[bytes]
    ) -> set[tuple[bytes, bytes]]:
        """A run may have committed a file of the user's before it was hidden."""
        if source.work.pack is None:
            return set()
        with scratch.borrowing(source.common_dir) as own:
            own.add_stored_pack(BlobReader(self._objects), source.work.pack)
            tips = {source.work.head, *(ref.id for ref in source.work.refs.values())} - {b""}
            versions = self._hidden(source, list(search.versions(own.git, tips, source.tips, pathspecs)))
        return {each for each in versions if os.path.lexists(os.path.join(self._project.folder, each[0]))}

    def _present_ids(self, source: Repository, secrets: list[bytes]) -> dict[bytes, bytes]:
        """The ids that Git would give the small hidden files."""
        folder, ids = self._project.folder, {}
        hidden = (
            file for path in self._hidden_files if _is_in(source, path) for file in _files(folder, path)
        )
        algorithm = "sha256" if git_config.uses_sha256(source.common_dir) else "sha1"
        for path in (*secrets, *islice(hidden, _MOST_HASHED)):
            with suppress(OSError):
                found = os.lstat(whole_path := os.path.join(folder, path))
                if stat.S_ISREG(found.st_mode) and 0 < found.st_size <= _LARGEST_HASHED:
                    with open(whole_path, "rb") as file:
                        content = file.read()
                    hasher = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content))
                    ids[path] = hasher.hexdigest().encode()
        return ids


def _is_secret(path: bytes, content: bytes) -> bool:
    """An older `.env` mostly has the same keys as today's, but an older `.npmrc` may have had no token."""
    return bool(content.strip() and (reason_by_name(path) or reason_by_content(path, content)))


def _is_in(source: Repository, path: bytes) -> bool:
    return not source.folder or path.startswith(source.folder + b"/")


def _files(project: bytes, path: bytes) -> Iterator[bytes]:
    yield path
    if not os.path.islink(whole_path := os.path.join(project, path)):
        for folder, _, names in os.walk(whole_path):
            yield from (path + os.path.join(folder, name)[len(whole_path) :] for name in names)


def _pathspecs(rules: HiddenRules, source: Repository) -> Iterator[bytes]:
    """They match at least what the rules hide in that repository."""
    for folder, line in rules.lines():
        if (pattern := line.rstrip(b" ").rstrip(b"/")) and not pattern.startswith(b"!"):
            # The last name alone also serves for a rule from above the work tree.
            glob = b"**/" + paths.split(pattern)[1]
            if b"/" in pattern and not source.folder and b".." not in pattern:
                above = literal_pattern(source.from_top(folder)).strip(b"/")
                glob = paths.join(above, pattern.lstrip(b"/"))
            yield from (b":(glob)" + glob, b":(glob)" + glob + b"/**")
