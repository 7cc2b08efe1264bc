"""A project's tags: names for trees, which keep them stored."""

from msgspec import Struct

from snapstore.errors import InputError
from snapstore.history.naming import name_problem
from snapstore.history.projects import ProjectRef, load_project, save_project
from snapstore.objects import keys
from snapstore.objects.transaction import Transaction
from snapstore.remedies import use


class TagRecord(Struct, frozen=True, omit_defaults=True):
    name: str
    tree: bytes
    rules: bytes | None = None


def _key(project: ProjectRef, name: str) -> bytes:
    return keys.TAG + project.key + name.encode()


def find_tag(transaction: Transaction, project: ProjectRef, name: str) -> TagRecord | None:
    is_possible = not name_problem(name, in_namespace=project.is_namespace)
    return transaction.load(_key(project, name), TagRecord) if is_possible else None


def all_tags(transaction: Transaction, project: ProjectRef) -> list[TagRecord]:
    return [tag for _, tag in transaction.records(keys.TAG + project.key, TagRecord)]


def set_tag(transaction: Transaction, project: ProjectRef, tag: TagRecord, *, force: bool) -> None:
    existing = find_tag(transaction, project, tag.name)
    if existing is not None and existing.tree != tag.tree and not force:
        message = f"the tag {tag.name} already names {existing.tree.hex()[:12]}"
        raise InputError("tag_exists", message, use("tag", "moves it", tag.name, "REF", force=True))
    save_project(transaction, project, load_project(transaction, project))
    transaction.save(_key(project, tag.name), tag)


def delete_tag(transaction: Transaction, project: ProjectRef, name: str) -> TagRecord:
    existing = find_tag(transaction, project, name)
    if existing is None:
        message = f"{project.name} has no tag {name}"
        raise InputError("unknown_ref", message, use("tags", "lists the tags"))
    transaction.delete(_key(project, name))
    return existing
