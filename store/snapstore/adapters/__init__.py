"""Other tools' storage interfaces, over the public API. Each module needs the extra of its name."""


def missing_extra(extra: str, cause: ImportError) -> ImportError:
    hint = f"install snapstore with its extra: `pip install '.[{extra}]'`"
    return ImportError(f"this adapter needs the package {extra} ({cause}); {hint}", name=cause.name)
