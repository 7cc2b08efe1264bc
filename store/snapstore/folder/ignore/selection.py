"""Which paths a scan records, under the rules on disk and perhaps those of an earlier moment too."""

from collections.abc import Collection

from msgspec import Struct

from snapstore.compare.skipped import SkipReason
from snapstore.folder.ignore.rules import (
    GITIGNORE,
    SNAPIGNORE,
    FolderRules,
    RuleOptions,
    Rules,
    Scope,
    is_gits,
)
from snapstore.objects import paths
from snapstore.objects.ids import short_digest


class Scopes(Struct):
    """The scopes in force in one folder. A path is left out if either of them ignores it."""

    present: Scope
    earlier: Scope | None = None
    earlier_rules: Rules = Rules()
    salt: bytes = b""
    work_tree: bytes = b""
    """The nearest folder at which a nested work tree begins, or else the root."""

    @property
    def digest(self) -> bytes:
        return self.salt + self.present.digest + (self.earlier.digest if self.earlier else b"")

    @classmethod
    def above_root(cls, options: RuleOptions, earlier_rules: Rules | None, is_copy: bool) -> "Scopes":
        if earlier_rules is None:
            return cls(Scope.above_root(options))
        # Earlier rules leave no trace on disk, so every cached folder depends on all of them.
        salt = short_digest(earlier_rules.encode() + bytes([is_copy]))
        return cls(Scope.above_root(options), Scope.above_root(earlier_rules.options), earlier_rules, salt)

    def enter(self, folder: bytes, rules: FolderRules, *, is_ignored: bool) -> "Scopes":
        if earlier := self.earlier:
            earlier = earlier.enter(folder, self.earlier_rules.at(folder), may_be_ignored=is_ignored)
        present = self.present.enter(folder, rules, may_be_ignored=is_ignored)
        work_tree = self.work_tree if rules.repository is None else folder
        return Scopes(present, earlier, self.earlier_rules, self.salt, work_tree)

    def completed_for_copy(self, folder: bytes, on_disk: FolderRules) -> FolderRules:
        """Adds from the earlier rules what a copy lacks: `.git`'s rules, and self-ignoring ignore files."""
        assert self.earlier is not None
        earlier = self.earlier_rules.at(folder)
        if earlier == FolderRules():
            return on_disk
        scope = self.earlier.enter(folder, earlier)

        def text_in_force(name: bytes, present: bytes | None, before: bytes | None) -> bytes | None:
            never_copied = present is None and before and scope.ignores(paths.join(folder, name), name, False)
            return before if never_copied else present

        return earlier.with_files(
            text_in_force(GITIGNORE, on_disk.gitignore, earlier.gitignore),
            text_in_force(SNAPIGNORE, on_disk.snapignore, earlier.snapignore),
        )

    def candidates(self, folder: bytes, entry_names: Collection[bytes]) -> set[bytes]:
        found = self.present.candidates(folder, entry_names)
        if self.earlier is not None and self.earlier.digest != self.present.digest:
            found |= self.earlier.candidates(folder, entry_names)
        return found

    def reason_to_skip(self, path: bytes, name: bytes, is_folder: bool) -> SkipReason | None:
        now = before = self.present.ignores(path, name, is_folder)
        if self.earlier is not None and self.earlier.digest != self.present.digest:
            before = self.earlier.ignores(path, name, is_folder)
        if now:
            return SkipReason.IGNORED if before else SkipReason.NEWLY_IGNORED
        return SkipReason.RULE_LIFTED if before else None

    def only_git_ignores(self, path: bytes, name: bytes, is_folder: bool) -> bool:
        found = (scope.match(path, name, is_folder) for scope in (self.present, self.earlier) if scope)
        return all(is_gits(pattern) for pattern in found if pattern and pattern.ignores)

    def leads_to_included(self, folder: bytes, name: bytes) -> bool:
        return any(scope.leads_to_included(folder, name) for scope in (self.present, self.earlier) if scope)
