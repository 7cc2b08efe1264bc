"""`restore`."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from snapstore import Restored
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context, relative_to, relative_to_any, require_folder
from snapstore_cli.declarations import PATHS, command, option, positional
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import prompts, text
from snapstore_cli.output.console import Palette
from snapstore_cli.output.notices import tell_left_behind, tell_skipped, tell_warnings
from snapstore_cli.writing import writes
from snapstore_cli.writing.writes import Write


@command(
    "snap restore @~1 -- src/main.py",
    arguments.STRIP_COMPONENTS,
    positional("ref", "REF", "the tree to go back to"),
    option("--to DIR", "the existing folder to change (default: the project's)"),
    writes.ANSWERS,
    arguments.RULES,
    tail=PATHS,
)
def snap_restore(context: Context) -> int:
    args = context.args
    context.mention_interruption = False
    project = context.project
    if args.to is not None:
        require_folder(args.to)
    else:
        context.name_project_elsewhere()
    if args.to:
        paths = [relative_to_any([Path(args.to).resolve()], path) for path in context.tail]
    else:
        paths = relative_to(project.folder, context.tail)
    restore = partial(project.restore, ref=context.ref(args.ref), to=args.to, paths=paths, **context.rules)
    return _Restore(context, restore).carry_out()


class _Restore(Write[Restored]):
    def needs_answer(self, planned: Restored) -> bool:
        return bool(planned.changes)

    def lines(self, outcome: Restored, paint: Palette) -> Iterable[str]:
        return diff_view.short_list(diff_view.to_list(outcome.changes, self.console), paint, {})

    def confirm(self, planned: Restored) -> bool:
        folder = Path(self.args.to or self.context.project.folder).resolve()
        return prompts.confirm(self.console, f"Make these changes to {text.safe(str(folder))}?")

    def pinned(self, planned: Restored) -> dict[str, object]:
        """While the question waited, a new snapshot may have moved `@`."""
        ref = self.args.ref
        is_path = os.path.lexists(ref.partition(":")[0])
        is_same = os.path.isdir(ref) if is_path else self.context.project.resolve(ref) == planned.id
        return {"ref": self.context.ref(ref) if is_same else planned.id, "expect": planned.previous}

    def report(self, outcome: Restored, warned: tuple[str, ...]) -> int:
        args, console = self.args, self.console
        tell_warnings(console, (line for line in outcome.warnings if line not in warned))
        if args.json:
            console.print_json(outcome)
        tell_skipped(console, outcome.skipped)
        tell_left_behind(console, outcome.ignored)
        if outcome.changes and not args.dry_run:
            back = f"snap restore {text.short_id(outcome.previous)}" + (f" --to {args.to}" if args.to else "")
            console.notice(f"Restored {text.short_id(outcome.id)}; `{back}` takes that back")
        return exits.for_skipped(outcome.skipped)
