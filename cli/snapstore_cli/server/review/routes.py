"""What the page asks for, besides the public routes. These are not part of the contract."""

from snapstore_cli.server.review import actions, file_lines, overview, previews, subjects
from snapstore_cli.server.routes import BYTES, Route

_REVIEW = "/projects/{project}/review"
# A write names each ticked file, and each that the user has edited.
_LARGEST_WRITE = 64 << 20

ROUTES = (
    Route(f"GET {_REVIEW}/overview", overview.get_overview, overview.Lengths),
    Route(f"GET {_REVIEW}/run", overview.get_run, overview.Named),
    Route(f"GET {_REVIEW}/commits", overview.list_commits, overview.Named),
    Route(f"GET {_REVIEW}/entry", overview.get_entry, overview.Named),
    Route(f"GET {_REVIEW}/changes", subjects.list_changes, subjects.Listing),
    Route(f"GET {_REVIEW}/file", file_lines.get_page, file_lines.FilePage),
    Route(f"GET {_REVIEW}/hunks", file_lines.list_hunks, file_lines.File),
    Route(f"GET {_REVIEW}/lines", file_lines.get_lines, file_lines.Range),
    Route(f"GET {_REVIEW}/content", file_lines.get_content, file_lines.Content, media_type=BYTES),
    Route(f"GET {_REVIEW}/plan", previews.get_plan, subjects.Subject),
    Route(f"GET {_REVIEW}/reversal", previews.get_reversal, previews.Reversal),
    Route(f"GET {_REVIEW}/progress", actions.get_progress, actions.Action),
    Route(f"POST {_REVIEW}/apply", actions.apply, actions.Action, actions.Apply, largest_json=_LARGEST_WRITE),
    Route(
        f"POST {_REVIEW}/deliver",
        actions.deliver,
        actions.Action,
        actions.Deliver,
        largest_json=_LARGEST_WRITE,
    ),
    Route(
        f"POST {_REVIEW}/reverse",
        actions.reverse,
        actions.Action,
        actions.Reverse,
        largest_json=_LARGEST_WRITE,
    ),
)
