"""The use cases behind the public classes, one module for each, grouped by what they work on.

`operations.NAME` imports the module of that name on first use, so that a command loads only its own.
"""

# mypy: implicit-reexport
# ruff: noqa: F401
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snapstore.operations.checkpoints import checkpoint, checkpoint_budget, rewind
    from snapstore.operations.comments import comment_prompt, commenting
    from snapstore.operations.exchange import (
        archives,
        export,
        git_revisions,
        import_tree,
        pulling,
        pushing,
        remote_upkeep,
    )
    from snapstore.operations.runs import (
        agent_logins,
        attendance,
        background,
        copy_in,
        execute,
        follow_up,
        git_work,
        inventory,
        policies,
        run_base,
        run_info,
        run_views,
        workflow,
    )
    from snapstore.operations.snapshots import (
        diff_sides,
        excluding,
        ignored,
        log_changes,
        private_bits,
        snapshot,
        watching,
    )
    from snapstore.operations.trees import namespaces, reading, search
    from snapstore.operations.upkeep import forget, gc_advice, space, verify
    from snapstore.operations.writes import (
        apply,
        branch,
        git_hazards,
        interrupted,
        recover,
        restore,
        revert,
        undo,
        write_plans,
    )
else:

    def __getattr__(name: str) -> object:
        for group in (
            "snapshots",
            "upkeep",
            "checkpoints",
            "runs",
            "writes",
            "exchange",
            "trees",
            "comments",
        ):
            if find_spec(module := f"{__name__}.{group}.{name}"):
                return globals().setdefault(name, import_module(module))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
