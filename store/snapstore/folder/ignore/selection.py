"""Which paths a scan records, under the rules on disk and perhaps those of an earlier moment too."""

from collections.abc import Collection

from snapstore.compare.skipped import SkipReason
from snapstore.folder.ignore.rules import (
    GITIGNORE,
    NO_FOLDER_RULES,
    SNAPIGNORE,
    FolderRules,
    RuleOptions,
    Rules,
    Scope,
    is_gits,
)
from snapstore.objects import paths
from snapstore.objects.ids import short_digest


class Selection:
    """The scopes in force in one folder. A path is left out if either of them ignores it."""

    def __init__(
        self,
        present: Scope,
        earlier: Scope | None,
        earlier_rules: Rules | None,
        salt: bytes,
        work_tree: bytes = b"",
    ) -> None:
        self.present = present
        self.work_tree = work_tree
        """The nearest folder at which a nested work tree begins, or else the root."""
        self._earlier = earlier
        self._earlier_rules = earlier_rules
        self._salt = salt
        self.digest = salt + present.digest + (earlier.digest if earlier else b"")

    @classmethod
    def above_root(cls, options: RuleOptions, earlier_rules: Rules | None, is_copy: bool) -> "Selection":
        present = Scope.above_root(options)
        if earlier_rules is None:
            return cls(present, None, None, b"")
        # Earlier rules leave no trace on disk, so every cached folder depends on all of them.
        salt = short_digest(earlier_rules.encode() + bytes([is_copy]))
        return cls(present, Scope.above_root(earlier_rules.options), earlier_rules, salt)

    def enter(self, folder: bytes, rules: FolderRules, *, is_ignored: bool) -> "Selection":
        earlier = None
        if self._earlier is not None and self._earlier_rules is not None:
            earlier = self._earlier.enter(folder, self._earlier_rules.at(folder), may_be_ignored=is_ignored)
        present = self.present.enter(folder, rules, may_be_ignored=is_ignored)
        work_tree = self.work_tree if rules.repository is None else folder
        return Selection(present, earlier, self._earlier_rules, self._salt, work_tree)

    def completed_for_copy(self, folder: bytes, on_disk: FolderRules) -> FolderRules:
        """Adds from the earlier rules what a copy lacks: `.git`'s rules, and self-ignoring ignore files."""
        assert self._earlier is not None and self._earlier_rules is not None
        earlier = self._earlier_rules.at(folder)
        if earlier == NO_FOLDER_RULES:
            return on_disk
        scope = self._earlier.enter(folder, earlier)

        def text_in_force(name: bytes, present: bytes | None, before: bytes | None) -> bytes | None:
            never_copied = present is None and before and scope.ignores(paths.join(folder, name), name, False)
            return before if never_copied else present

        return earlier.with_files(
            text_in_force(GITIGNORE, on_disk.gitignore, earlier.gitignore),
            text_in_force(SNAPIGNORE, on_disk.snapignore, earlier.snapignore),
        )

    def candidates(self, folder: bytes, entry_names: Collection[bytes]) -> set[bytes]:
        found = self.present.candidates(folder, entry_names)
        if self._earlier is not None and self._earlier.digest != self.present.digest:
            found |= self._earlier.candidates(folder, entry_names)
        return found

    def reason_to_skip(self, path: bytes, name: bytes, is_folder: bool) -> SkipReason | None:
        now = before = self.present.ignores(path, name, is_folder)
        if self._earlier is not None and self._earlier.digest != self.present.digest:
            before = self._earlier.ignores(path, name, is_folder)
        if now:
            return SkipReason.IGNORED if before else SkipReason.NEWLY_IGNORED
        return SkipReason.RULE_LIFTED if before else None

    def only_git_ignores(self, path: bytes, name: bytes, is_folder: bool) -> bool:
        found = (scope.match(path, name, is_folder) for scope in (self.present, self._earlier) if scope)
        return all(is_gits(pattern) for pattern in found if pattern and pattern.ignores)

    def leads_to_included(self, folder: bytes, name: bytes) -> bool:
        scopes = (self.present, self._earlier)
        return any(scope is not None and scope.leads_to_included(folder, name) for scope in scopes)
