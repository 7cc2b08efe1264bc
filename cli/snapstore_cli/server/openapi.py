"""The OpenAPI file, made from the routes: python -m snapstore_cli.server.openapi > docs/openapi.json"""

import json
import re
from typing import Any

import msgspec

from snapstore_cli.server import schemas
from snapstore_cli.server.routes import ROUTES, Route

_REFERENCE = "#/components/schemas/"
_FAILURES = {
    "400": "The request is wrong",
    "401": "The bearer token is missing or wrong",
    "403": "The Host is not one of the server's names, or the folder is not allowed",
    "404": "There is no such project, run, tree, path or sandbox",
    "409": "A conflict, with its list; or the state of things does not allow it",
    "413": "The body is too large",
    "default": "The store is damaged (500), a provider failed (502), or the disk is full (507)",
}


def document() -> dict[str, Any]:
    kinds = [kind for route in ROUTES for kind in (route.answer, route.query, route.body)]
    structs = list(dict.fromkeys([schemas.Conflicted, *(k for k in kinds if k and not isinstance(k, str))]))
    references, components = msgspec.json.schema_components(structs, ref_template=_REFERENCE + "{name}")
    by_struct = dict(zip(structs, references, strict=True))
    queries = {route.query: components[route.query.__name__] for route in ROUTES}
    paths: dict[str, Any] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(
            route, by_struct, queries[route.query]
        )
    for query in queries:
        del components[query.__name__]
    failure = _content(schemas.Conflicted, by_struct)
    return {
        "openapi": "3.1.0",
        "info": {"title": "snapstore", "version": "1"},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {
                f"status_{code}": {"description": text, **failure} for code, text in _FAILURES.items()
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(kind: Any, by_struct: dict[Any, Any]) -> dict[str, Any]:
    if isinstance(kind, str):
        return {"content": {kind: {"schema": {"type": "string", "format": "binary"}}}}
    return {"content": {"application/json": {"schema": by_struct[kind]}}}


def _operation(route: Route, by_struct: dict[Any, Any], query: dict[str, Any]) -> dict[str, Any]:
    name = route.handler.__name__.lstrip("_")
    in_path = [
        {"name": parameter, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for parameter in re.findall(r"{(\w+)}", route.path)
    ]
    in_query = [{"name": key, "in": "query", "schema": schema} for key, schema in query["properties"].items()]
    failures = {code: {"$ref": f"#/components/responses/status_{code}"} for code in _FAILURES}
    operation = {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "parameters": in_path + in_query,
        "responses": {
            str(route.status): {"description": "Done", **_content(route.answer, by_struct)},
            **failures,
        },
    }
    if route.body is not None:
        is_required = isinstance(route.body, str) or any(
            f.required for f in msgspec.structs.fields(route.body)
        )
        operation["requestBody"] = {"required": is_required, **_content(route.body, by_struct)}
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


if __name__ == "__main__":
    print(text(), end="")
