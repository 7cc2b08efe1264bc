"""A result's type alone gives its JSON and its schema."""

import json
import os

from msgspec import Struct

from snapstore import Applied, Conflict, Skipped
from snapstore_cli.output import documents
from snapstore_cli.server import openapi


class Remark(Struct, frozen=True):
    kind: str
    paths: tuple[str, ...]


class Extended(Applied, frozen=True, kw_only=True):
    remarks: tuple[Remark, ...] = ()

    @property
    def is_clean(self) -> bool:
        return not self.conflicts


def test_a_new_field_or_property_needs_no_further_code():
    odd = os.fsdecode(b"caf\xe9")
    conflicts, skipped = (Conflict("a", "edited_both"),), (Skipped(odd, "link", odd),)
    result = Extended("r", None, (), (), conflicts, skipped, remarks=(Remark("k", ("b", odd)),))
    document, exact = json.loads(documents.encode(result)), {"path": "caf\ufffd", "path_b64": "Y2Fm6Q=="}
    assert document["remarks"] == [{"kind": "k", "paths": [{"path": "b"}, exact]}]
    assert document["is_clean"] is False
    assert document["conflicts"] == [{"path": "a", "reason": "edited_both"}]
    assert document["skipped"] == [{**exact, "reason": "link", "detail": "caf\ufffd"}]
    schemas = {}
    openapi.answer_schema(Extended, schemas)
    assert schemas["Extended"]["required"] == list(document)
    assert schemas["Extended"]["properties"]["is_clean"] == {"type": "boolean"}
    assert schemas["Remark"]["properties"]["paths"]["items"] == {"$ref": "#/components/schemas/AtPath"}


def test_a_later_step_hides_nothing_that_an_earlier_one_found():
    first = {"complete": False, "notices": [Remark("a", ())], "transferred_bytes": 1, "read_files": 1}
    second = {"complete": True, "notices": [Remark("a", ()), Remark("b", ())], "transferred_bytes": 2}
    assert documents.merged(first, second, {"read_files": 5}) == {
        "complete": False,
        "notices": [{"kind": "a", "paths": []}, {"kind": "b", "paths": []}],
        "transferred_bytes": 3,
        "read_files": 5,
    }
