from support.git_runs import repo
from support.runner import runner

__all__ = ["repo", "runner"]
