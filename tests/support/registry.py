"""A folder to serve as the registry of each ecosystem. Its package `left` holds the word `good`."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from support.files import Link, write

PORT = 8741
"""It is served in a network namespace of its own, where every port is free."""
URL = f"http://127.0.0.1:{PORT}"


def _zip(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def _tar(files, compression="gz"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def _python():
    files = {
        "left.py": "word = 'good'\ndef main():\n    print(word)\n",
        "left-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: left\nVersion: 1.0\n",
        "left-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "left-1.0.dist-info/entry_points.txt": "[console_scripts]\nleft = left:main\n",
    }
    record = "left-1.0.dist-info/RECORD"
    wheel = _zip(files | {record: "".join(f"{name},,\n" for name in [*files, record])})
    name = "left-1.0-py3-none-any.whl"
    link = f'<!DOCTYPE html><a href="{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    return {f"python/left/{name}": wheel, "python/left/index.html": link}


def _npm():
    manifest = {"name": "left", "version": "1.0.0", "bin": {"left": "cli.js"}}
    package = _tar(
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": "module.exports = 'good';\n",
            "package/cli.js": "#!/usr/bin/env node\nconsole.log(require('./index.js'));\n",
        }
    )
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    version = manifest | {"dist": {"tarball": f"{URL}/npm/left-1.0.0.tgz", "integrity": integrity}}
    index = {"name": "left", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    index["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
    return {"npm/left": json.dumps(index), "npm/left-1.0.0.tgz": package}


def _go():
    files = {"go.mod": "module example.com/left\n", "left.go": 'package left\n\nconst Word = "good"\n'}
    version = "go/example.com/left/@v/v1.0.0"
    return {
        f"{version}.info": '{"Version": "v1.0.0"}',
        f"{version}.mod": files["go.mod"],
        f"{version}.zip": _zip({f"example.com/left@v1.0.0/{name}": text for name, text in files.items()}),
    }


def _cargo():
    crate = _tar(
        {
            "left-1.0.0/Cargo.toml": '[package]\nname = "left"\nversion = "1.0.0"\nedition = "2021"\n',
            "left-1.0.0/src/lib.rs": 'pub const WORD: &str = "good";\n',
        }
    )
    entry = {"name": "left", "vers": "1.0.0", "deps": [], "features": {}}
    return {
        "cargo/config.json": json.dumps({"dl": f"{URL}/cargo"}),
        "cargo/le/ft/left": json.dumps(entry | {"cksum": hashlib.sha256(crate).hexdigest()}),
        "cargo/left/1.0.0/download": crate,
    }


def _conda():
    index = {"name": "left", "version": "1", "build": "0", "build_number": 0, "depends": []}
    files = {
        "info/index.json": json.dumps(index | {"subdir": "noarch", "noarch": "python"}),
        "info/files": "site-packages/left.py\n",
        "site-packages/left.py": "word = 'good'\n",
    }
    return {"conda/noarch/left-1-0.tar.bz2": _tar(files, "bz2")}


def _gems():
    """Only `gem build` makes the gem itself, from this source."""
    info = "---\n1.0.0 |\n"
    digest = hashlib.md5(info.encode()).hexdigest()
    return {
        "ruby/versions": f"created_at: 2020-01-01T00:00:00Z\n---\nleft 1.0.0 {digest}\n",
        "ruby/info/left": info,
        "ruby/gems/lib/left.rb": "WORD = 'good'\n",
        "ruby/gems/left.gemspec": "Gem::Specification.new('left', '1.0.0') "
        "{ |it| it.summary = it.author = 'left'; it.files = ['lib/left.rb'] }\n",
    }


def make_registry(folder):
    """Java's part is Debian's, since Maven needs its plug-ins too. JUnit stands for `left` there."""
    java = {"maven": Link("/usr/share/maven-repo")}
    return write(folder, _python() | _npm() | _go() | _cargo() | _conda() | _gems() | java)
