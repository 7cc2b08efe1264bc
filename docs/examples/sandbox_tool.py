"""A small sandbox tool: tries several commands at once, and applies the first that succeeds.

python sandbox_tool.py FOLDER 'SCRIPT' 'SCRIPT'...
"""

import asyncio
import subprocess
import sys
import threading

from snapstore import ConflictError, Project, Run, SandboxOptions, Store


def attempt(project: Project, script: str, cancel: threading.Event) -> tuple[Run, bool]:
    run = project.copy_in(sandbox=SandboxOptions(network="block"))
    ended = run.execute(["sh", "-c", script], stdin=subprocess.DEVNULL, timeout=600, cancel=cancel)
    copied = run.stop()
    return run, ended.exit_code == 0 and copied.complete


async def main(folder: str, scripts: list[str]) -> int:
    with Store.open() as store:
        project, decided = store.project(folder), threading.Event()
        attempts = [asyncio.to_thread(attempt, project, script, decided) for script in scripts]
        winner = None
        for finished in asyncio.as_completed(attempts):
            run, succeeded = await finished
            if succeeded and winner is None:
                winner = run
                decided.set()
            else:
                await asyncio.to_thread(run.discard)
        if winner is None:
            print("no command succeeded")
            return 1
        try:
            outcome = await asyncio.to_thread(winner.apply, merge=True)
        except ConflictError as error:
            print(f"{error}; the work is staged as run {winner.name}")
            return 3
        for written in outcome.applied:
            print(written.status, written.path)
        return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1], sys.argv[2:])))
