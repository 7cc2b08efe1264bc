from support.runner import runner

__all__ = ["runner"]
