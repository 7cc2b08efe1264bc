"""All that a caller asks of a new run, or of a follow-up."""

from collections.abc import Mapping

from msgspec import Struct

from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history import naming
from snapstore.history.family import Result
from snapstore.history.runs import RunKind
from snapstore.remedies import use_option
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import StrPath


class RunOptions(Struct, frozen=True, kw_only=True):
    """The fields are the arguments of `Project.copy_in`. Options that exclude each other are refused."""

    name: str | None = None
    kind: RunKind = "command"
    labels: Mapping[str, str] = {}
    source: StrPath | Result | None = None
    upload: bool = True
    fork: str | None = None
    continue_run: str | None = None
    markers: bool = False
    """A follow-up writes text conflicts into the files, for the command to resolve."""
    rules: RuleOptions = RuleOptions()
    workspace: bool = True
    to: bytes | None = None
    sandbox: SandboxOptions = SandboxOptions()
    has_command: bool = False
    """A command is to follow, so the policy must be one that can be enforced."""

    def __post_init__(self) -> None:
        naming.check_labels(self.labels)
        if self.name is not None:
            naming.check_name(self.name, "run")
        is_fork, has_source, follows = (
            each is not None for each in (self.fork, self.source, self.continue_run)
        )
        is_renamed = self.name not in (None, self.continue_run)
        for is_wrong, message in (
            (
                follows and (is_renamed or has_source or is_fork or not self.upload),
                "--continue takes no --name, --from, --fork or --no-upload",
            ),
            (has_source and not self.upload, "--from and --no-upload exclude each other"),
            (is_fork and (has_source or not self.upload), "--fork takes no --from or --no-upload"),
            (
                has_source and self.rules != RuleOptions(include=self.rules.include),
                "--from takes no --exclude or --no-ignore",
            ),
            (
                is_fork and self.rules != RuleOptions(),
                "--fork takes no options that exclude or include paths",
            ),
            (not self.workspace and (self.to or self.sandbox.with_paths), "--to and --with need a workspace"),
        ):
            if is_wrong:
                raise InputError("usage", message, "leave one of them out")
        if "@" in (self.continue_run or ""):
            message = f"--continue takes a run's name, not a tree such as {self.continue_run}"
            raise InputError("usage", message, use_option("goes on from an earlier result", fork="NAME@N"))
