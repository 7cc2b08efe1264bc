"""The OpenAPI file, made from the routes and the types that they take and return."""

import json
import re
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec

from snapstore import Diff, __version__
from snapstore_cli.output import documents
from snapstore_cli.server import comment_routes, namespace_routes, routes, schemas, token_routes
from snapstore_cli.server.downloads import Download
from snapstore_cli.server.routes import Route

ROUTES = (*routes.ROUTES, *comment_routes.ROUTES, *namespace_routes.ROUTES, *token_routes.ROUTES)


_REFERENCE = "#/components/schemas/"
_FAILURES = {
    "400": "The request is wrong",
    "401": "The bearer token is missing or wrong",
    "403": "The Host is not one of the server's names, or the folder or the token is not allowed here",
    "404": "There is no such project, run, tree, path, comment, sandbox or token",
    "409": "A conflict, with its list; or the state of things does not allow it",
    "413": "The body is too large",
    "default": "The store is damaged (500), a provider failed (502), or the disk is full (507)",
}


def document() -> dict[str, Any]:
    requests = list(dict.fromkeys(k for r in ROUTES for k in (r.query, r.body) if isinstance(k, type)))
    components = msgspec.json.schema_components(requests, ref_template=_REFERENCE + "{name}")[1]
    paths: dict[str, Any] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, components)
    for query in {route.query for route in ROUTES}:
        del components[query.__name__]
    failure = _content(answer_schema(schemas.Conflicted, components))
    return {
        "openapi": "3.1.0",
        "info": {"title": "snapstore", "version": __version__},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(components.items())),
            "responses": {
                f"status_{code}": {"description": text, **failure} for code, text in _FAILURES.items()
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def answer_schema(kind: Any, components: dict[str, Any], *, are_paths: bool = False) -> dict[str, Any]:
    """The schema of what `documents.plain` makes of a value of that type. It adds structs to `components`."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind is Diff:
        return answer_schema(list[documents.Change], components)
    if kind in (str, Path, bytes):
        return answer_schema(documents.AtPath, components) if are_paths else {"type": "string"}
    if origin in (list, tuple):
        return {"type": "array", "items": answer_schema(parts[0], components, are_paths=are_paths)}
    if origin in (Union, UnionType):
        return {"anyOf": [answer_schema(part, components, are_paths=are_paths) for part in parts]}
    if not (isinstance(origin, type) and issubclass(origin, msgspec.Struct)):
        return msgspec.json.schema(kind)
    name = origin.__name__.removesuffix("Info")
    name += "".join(f"_{part.__name__.removesuffix('Info')}_" for part in parts)
    schema = _struct_schema(kind, components)
    assert components.setdefault(name, schema) == schema, f"two types are named {name}"
    return {"$ref": _REFERENCE + name}


def _struct_schema(kind: Any, components: dict[str, Any]) -> dict[str, Any]:
    struct, types = get_origin(kind) or kind, {f.name: f.type for f in msgspec.structs.fields(kind)}
    whole: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
    for name, key, parent, omitted, holds_paths in documents.fields(struct):
        if parent and parent not in whole["properties"]:
            whole["properties"][parent] = {"type": "object", "properties": {}, "required": []}
            whole["required"].append(parent)
        target = whole["properties"][parent] if parent else whole
        held = types.get(name) or get_type_hints(getattr(struct, name).fget)["return"]
        # A field that is left out in place of None is never null.
        held = get_args(held)[0] if omitted is None else held
        target["properties"][key] = answer_schema(held, components, are_paths=holds_paths)
        if omitted is msgspec.NODEFAULT:
            target["required"].append(key)
        if key == "path" or held in (bytes, bytes | None):
            exact = {"type": "string", "contentEncoding": "base64"}
            target["properties"][f"{key}_b64"] = {"description": f"Only if the {key} is not UTF-8", **exact}
    return whole


def _content(schema: dict[str, Any] | str) -> dict[str, Any]:
    """A string is the media type of raw bytes."""
    if isinstance(schema, str):
        return {"content": {schema: {"schema": {"type": "string", "format": "binary"}}}}
    return {"content": {"application/json": {"schema": schema}}}


def _operation(route: Route, components: dict[str, Any]) -> dict[str, Any]:
    query = components[route.query.__name__]
    name, returned = route.name, get_type_hints(route.handler)["return"]
    answer = route.media_type or answer_schema(returned, components)
    in_path = [
        {"name": parameter, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for parameter in re.findall(r"{(\w+)}", route.path)
    ]
    in_query = [{"name": key, "in": "query", "schema": schema} for key, schema in query["properties"].items()]
    for parameter in in_query:
        if parameter["name"] in query["required"]:
            parameter["required"] = True
    failures = {code: {"$ref": f"#/components/responses/status_{code}"} for code in _FAILURES}
    operation: dict[str, Any] = {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "parameters": in_path + in_query,
        "responses": {
            str(route.status): {"description": "Done", **_content(answer)},
            **failures,
        },
    }
    if returned is Download:
        headers = ("Range", "If-Range", "If-None-Match", "If-Match")
        operation["parameters"] += [
            {"name": h, "in": "header", "schema": {"type": "string"}} for h in headers
        ]
        operation["responses"] |= {
            "206": {"description": "The range that was asked for", **_content(answer)},
            "304": {"description": "It still has that ETag"},
            "412": {**failures["default"], "description": "It no longer has that ETag"},
            "416": {**failures["default"], "description": "The range lies beyond the end"},
        }
    if route.body is not None:
        is_required = isinstance(route.body, str) or any(
            f.required for f in msgspec.structs.fields(route.body)
        )
        body = route.body if isinstance(route.body, str) else {"$ref": _REFERENCE + route.body.__name__}
        operation["requestBody"] = {"required": is_required, **_content(body)}
    return operation


def text() -> str:
    """One line for each path and each schema, which keeps the file short and its changes readable."""

    def nested(value: Any, depth: int) -> str:
        if depth == 3 or not isinstance(value, dict):
            return json.dumps(value)
        indent = "  " * depth
        lines = (f"{indent}  {json.dumps(key)}: {nested(item, depth + 1)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"

    return nested(document(), 0) + "\n"
