"""The copies of settings files that a run gets."""

import tomllib
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapstore.sandbox.toolchains import settings
from snapstore.sandbox.toolchains.inventory import Inventory
from support.files import scratch, write

SECRET = "planted-credential"
MAVEN = f"""<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://example.com/SETTINGS/1.0.0">
  <!-- {SECRET} -->
  <localRepository>${{user.home}}/jars</localRepository>
  <servers><server><id>near</id><password>{SECRET}</password></server></servers>
  <mirrors><mirror><id>near</id><url>https://me:{SECRET}@example.com/maven</url></mirror></mirrors>
  <profiles><profile><id>a</id><properties><gpg.passphrase>{SECRET}</gpg.passphrase></properties></profile></profiles>
</settings>
"""
HOME = {
    ".m2/settings.xml": MAVEN,
    ".npmrc": f"; {SECRET}\nregistry = https://example.com/npm?t={SECRET}\n//example.com/:_authToken={SECRET}\n",
    ".yarnrc.yml": f'npmScopes:\n  a:\n    npmAuthToken: {SECRET}\nnodeLinker: "pnp"\n',
    ".config/go/env": f"GOPROXY=https://me:{SECRET}@example.com,direct\nGOAUTH={SECRET}\n",
    ".config/uv/uv.toml": f'[[index]]\nurl = "https://{SECRET}@example.com"\npassword = "{SECRET}"\n',
    ".cargo/config.toml": f'[alias]\nup = "publish --token {SECRET}"\n[source.a]\nregistry = "x://a:{SECRET}\'@b"\n',
    ".config/mise/config.toml": f'[tools]\nkeycloak = "1"\na.install_env.API_TOKEN = "{SECRET}"\n',
    ".bundle/config": f'---\nBUNDLE_EXAMPLE__COM: "me:{SECRET}"\nBUNDLE_WITHOUT: "test"\n',
}


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "Windows"]
)
def test_each_format_keeps_its_listed_keys_and_no_credential(tmp_path, host, saved):
    home = write(tmp_path / "home", {name: saved(text) for name, text in HOME.items()} | {"jars/a": ""})
    write(
        host,
        dict.fromkeys(["pom.xml", "package.json", "go.mod", "pyproject.toml", "Gemfile", "Cargo.toml"], ""),
    )
    found = Inventory(str(host), {})
    found.add_ecosystems(str(host), "make")
    assert SECRET not in repr((found.files, found.variables))
    assert found.variables == {"GOPROXY": "https://example.com,direct", "BUNDLE_WITHOUT": "test"}
    mise = Inventory(str(host), {"MISE_DATA_DIR": str(home)})
    mise.add_managers()
    assert mise.files == {".config/mise/config.toml": '"tools"."keycloak" = "1"\n'}
    assert found.files[".npmrc"] == "registry = https://example.com/npm\n"
    assert found.files[".yarnrc.yml"] == 'nodeLinker: "pnp"\n'
    assert tomllib.loads(found.files[".config/uv/uv.toml"]) == {"index": [{"url": "https://example.com"}]}
    maven = ElementTree.fromstring(found.files[".m2/settings.xml"])
    assert maven.findtext("mirrors/mirror/url") == "https://example.com/maven"
    assert [(cache.path, cache.usual_place) for cache in found.caches] == [(f"{home}/jars", ".m2/repository")]


WORDS = st.text("ab.\"' \\\n\x7fé😀", max_size=4)
VALUES = st.recursive(
    WORDS | st.booleans() | st.integers(-9, 9), lambda inner: st.lists(inner, max_size=2), max_leaves=3
)
TABLES = st.recursive(
    VALUES, lambda inner: st.dictionaries(WORDS, inner, min_size=1, max_size=3), max_leaves=6
)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return (
        '"' + "".join(f"\\U{ord(c):08x}" for c in value) + '"'
        if isinstance(value, str)
        else str(value).lower()
    )


@given(TABLES)
def test_what_is_kept_of_a_toml_file_means_the_same(table):
    with scratch() as (folder, _):
        write(folder, {"a.toml": f"kept = {as_toml(table)}\nother = {as_toml(table)}\n"})
        text = settings.filtered(f"{folder}/a.toml", lambda key: key.startswith("kept")).text
    assert tomllib.loads(text) == {"kept": table}
