"""Real toolchains, put into a home folder where their own installers put them, each with a small project.

`.ci/full` installs the programs, each in a folder of its own below $SNAPSTORE_TEST_TOOLS.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from support import needs
from support.files import write
from support.registry import PORT, URL

SECRET = "planted-credential"


class Toolchain(NamedTuple):
    needs: list[str]
    """Folders of $SNAPSTORE_TEST_TOOLS, absolute paths, and `rustup` and `pyenv`, which are on the PATH."""
    install: str
    profile: str
    """The lines that the installer adds to the shell's start-up file."""
    settings: dict[str, str]
    """Files in the home folder. Each holds a credential."""
    project: dict[str, str]
    fetch: str
    """Runs in the project while the registry is served."""
    test: str
    version: str
    needs_loopback: bool = False


_LOCAL_BIN = 'export PATH="$HOME/.local/bin:$PATH"'
_UV = 'mkdir -p ~/.local/bin; cp "$TOOLS/uv/bin/uv" ~/.local/bin'
_UV_SETTINGS = {".local/share/uv/credentials/credentials.toml": f"# {SECRET}\n"}
_PYPIRC = {".pypirc": f"[private]\npassword = {SECRET}\n"}
_PYTHON = {"check.py": "import left\nassert left.word == 'good'\n"}
_PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["left"]\n'
_WHEEL = f"{URL}/python/left/left-1.0-py3-none-any.whl"

_NPMRC = {".npmrc": f"//example.com/:_authToken={SECRET}\n"}
_NODE = {
    "package.json": '{"scripts": {"test": "node check.js"}, "dependencies": {"left": "1.0.0"}}',
    "check.js": "require('assert').equal(require('left'), 'good');\n",
    ".npmrc": f"registry={URL}/npm/\n",
    ".gitignore": "node_modules\n.pnp.*\n.yarn\n",
}

_CARGO_TOKEN = f'[registries.private]\ntoken = "{SECRET}"\n'
_CARGO_MIRROR = (
    f'[source.crates-io]\nreplace-with = "near"\n[source.near]\nregistry = "sparse+{URL}/cargo/"\n'
)
_CRATE = {
    "Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n[dependencies]\nleft = "1"\n',
    "src/lib.rs": '#[test]\nfn word() { assert_eq!(left::WORD, "good"); }\n',
    ".gitignore": "/target\n",
}
_CARGO = Toolchain(
    ["rustup"],
    """
    root=$(HOME=$OWN_HOME "$(dirname "$RUSTUP")/rustc" --print sysroot)
    name=stable-$("$root/bin/rustc" -vV | sed -n 's/^host: //p')
    mkdir -p ~/.cargo/bin ~/.rustup/toolchains/$name
    cp -a "$root/bin" "$root/lib" ~/.rustup/toolchains/$name
    cp "$RUSTUP" ~/.cargo/bin
    for proxy in cargo rustc rustdoc; do ln -s rustup ~/.cargo/bin/$proxy; done
    printf 'version = "12"\\ndefault_toolchain = "%s"\\n' $name > ~/.rustup/settings.toml""",
    'export PATH="$HOME/.cargo/bin:$PATH"',
    {".cargo/credentials.toml": _CARGO_TOKEN, ".cargo/config.toml": _CARGO_TOKEN},
    _CRATE | {".cargo/config.toml": _CARGO_MIRROR},
    "cargo fetch",
    "cargo test --offline",
    "cargo --version; rustc --version",
)


def _from_sdkman(name, source):
    return (
        f"place {source} ~/.sdkman/candidates/{name}/1.0; ln -s 1.0 ~/.sdkman/candidates/{name}/current",
        f'export {name.upper()}_HOME="$HOME/.sdkman/candidates/{name}/current"\n'
        f'export PATH="${name.upper()}_HOME/bin:$PATH"',
    )


_JAVA = {
    "src/test/java/WordTest.java": "public class WordTest {\n"
    '  @org.junit.Test public void word() { org.junit.Assert.assertEquals("good", "go" + "od"); }\n}\n',
    ".gitignore": "/target\n/build\n/.gradle\n",
}
_DEBIAN_JARS = "/usr/share/maven-repo/org/apache/maven/plugins/maven-surefire-plugin"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>com.example</groupId><artifactId>app</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
</properties><dependencies><dependency>
<groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
</dependency></dependencies><build><plugins>
<plugin><artifactId>maven-resources-plugin</artifactId><version>2.6</version></plugin>
<plugin><artifactId>maven-compiler-plugin</artifactId><version>3.1</version></plugin>
<plugin><artifactId>maven-surefire-plugin</artifactId><version>2.17</version></plugin>
</plugins></build>%s</project>
"""
_CENTRAL = f"<id>central</id><url>{URL}/maven</url>"
_REPOSITORIES = (
    f"<repositories><repository>{_CENTRAL}</repository></repositories>"
    f"<pluginRepositories><pluginRepository>{_CENTRAL}</pluginRepository></pluginRepositories>"
)
_MAVEN_MIRROR = (
    f"<mirrors><mirror><id>near</id><mirrorOf>*</mirrorOf><url>{URL}/maven</url></mirror></mirrors>"
)
_SERVERS = f"<servers><server><id>private</id><password>{SECRET}</password></server></servers>"
_MAVEN = Toolchain(
    ["mvn", _DEBIAN_JARS],
    *_from_sdkman("maven", "mvn/opt/maven"),
    {".m2/settings.xml": f"<settings>{_SERVERS}</settings>"},
    _JAVA | {"pom.xml": _POM % _REPOSITORIES},
    "mvn --batch-mode --quiet test",
    "mvn --batch-mode --offline test",
    "mvn --batch-mode --quiet --version",
)

TOOLCHAINS = {
    "poetry": Toolchain(
        ["poetry"],
        "place poetry ~/.local/share/pypoetry/venv; mkdir -p ~/.local/bin\n"
        "ln -s ~/.local/share/pypoetry/venv/bin/poetry ~/.local/bin",
        _LOCAL_BIN,
        {".config/pypoetry/auth.toml": f'[pypi-token]\nprivate = "{SECRET}"\n'},
        _PYTHON
        | {
            "pyproject.toml": _PYPROJECT + "[tool.poetry]\npackage-mode = false\n"
            f'[[tool.poetry.source]]\nname = "near"\nurl = "{URL}/python"\n'
        },
        "poetry install",
        "poetry run python check.py",
        "poetry --version; poetry run python --version",
    ),
    "pipenv": Toolchain(
        ["pipenv"],
        """
        site=$(/usr/bin/python3 -c 'import site; print(site.getusersitepackages())')
        mkdir -p "$site" ~/.local/bin; cp -a "$TOOLS"/pipenv/lib/*/site-packages/* "$site"
        sed '1c#!/usr/bin/python3' "$TOOLS/pipenv/bin/pipenv" > ~/.local/bin/pipenv
        chmod +x ~/.local/bin/pipenv""",
        _LOCAL_BIN,
        {".config/pip/pip.conf": f"[search]\nindex = https://me:{SECRET}@example.com\n"},
        _PYTHON
        | {
            "Pipfile": f'[[source]]\nname = "near"\nurl = "{URL}/python"\nverify_ssl = false\n'
            '[packages]\nleft = "*"\n',
            ".gitignore": ".venv\n",
        },
        "pipenv install",
        "pipenv run python check.py",
        "pipenv --version; pipenv run python --version",
    ),
    "uv": Toolchain(
        ["uv"],
        _UV,
        _LOCAL_BIN,
        _UV_SETTINGS,
        _PYTHON
        | {"pyproject.toml": _PYPROJECT + f'[[tool.uv.index]]\nurl = "{URL}/python"\ndefault = true\n'},
        "uv sync; rm -r .venv",
        "uv run --offline --isolated check.py",
        "uv --version",
    ),
    "uv-tool": Toolchain(
        ["uv"],
        _UV,
        _LOCAL_BIN,
        _UV_SETTINGS,
        {"check.sh": 'test "$(left)" = good\n'},
        f"uv tool install --default-index {URL}/python left",
        "sh check.sh",
        "left",
    ),
    "pipx": Toolchain(
        ["pipx", "uv"],
        _UV,
        _LOCAL_BIN,
        _PYPIRC,
        {"check.sh": 'test "$(left)" = good\n'},
        f'"$TOOLS/pipx/bin/pipx" install --backend uv --force --index-url {URL}/python left',
        "sh check.sh",
        "left",
    ),
    "pyenv": Toolchain(
        ["pyenv", "conda"],
        """
        root=$(dirname "$(dirname "$(realpath "$PYENV")")")
        mkdir ~/.pyenv; cp -a "$root/bin" "$root/libexec" "$root/pyenv.d" ~/.pyenv
        place conda ~/.pyenv/versions/pinned; rm ~/.pyenv/versions/pinned/bin/conda
        ~/.pyenv/bin/pyenv rehash""",
        'export PYENV_ROOT="$HOME/.pyenv"\nexport PATH="$PYENV_ROOT/shims:$PYENV_ROOT/bin:$PATH"',
        _PYPIRC,
        _PYTHON | {".python-version": "pinned\n"},
        f"python -m pip install --no-index {_WHEEL}",
        "python check.py",
        "python -VV",
    ),
    "conda": Toolchain(
        ["conda"],
        "place conda ~/miniforge3; place conda ~/miniforge3/envs/app; rm ~/miniforge3/envs/app/bin/conda",
        '. "$HOME/miniforge3/etc/profile.d/conda.sh"\nconda activate app',
        dict.fromkeys(
            (".condarc", "miniforge3/.condarc", "miniforge3/envs/app/.condarc"),
            f"channel_alias: https://example.com/t/{SECRET}\n",
        ),
        _PYTHON | {"environment.yml": "name: app\ndependencies: [python, left]\n"},
        f"conda install --yes {URL}/conda/noarch/left-1-0.tar.bz2",
        "python check.py",
        "python -VV; conda --version",
    ),
    "yarn": Toolchain(
        ["yarn"],
        "place yarn ~/.npm-global",
        'export PATH="$HOME/.npm-global/bin:$PATH"',
        {".yarnrc.yml": f'npmRegistries:\n  "//example.com":\n    npmAuthToken: {SECRET}\n'},
        _NODE | {".yarnrc.yml": f"npmRegistryServer: {URL}/npm\nunsafeHttpWhitelist: [127.0.0.1]\n"},
        "yarn install; test -f .pnp.cjs; ls ~/.yarn/berry/cache/left-*",
        "yarn test",
        "yarn --version",
    ),
    "pnpm": Toolchain(
        ["pnpm"],
        "place pnpm/lib/node_modules/pnpm ~/.local/share/pnpm/.tools/pnpm\n"
        "ln -s .tools/pnpm/bin/pnpm.cjs ~/.local/share/pnpm/pnpm",
        'export PNPM_HOME="$HOME/.local/share/pnpm"\nexport PATH="$PNPM_HOME:$PATH"',
        _NPMRC | {".config/pnpm/rc": _NPMRC[".npmrc"]},
        _NODE | {"pnpm-workspace.yaml": "enableGlobalVirtualStore: true\nupdateNotifier: false\n"},
        "pnpm install; realpath node_modules/left | grep pnpm/store",
        "pnpm test",
        "pnpm --version",
    ),
    "bun": Toolchain(
        ["bun"],
        'mkdir -p ~/.bun/bin; cp "$TOOLS/bun/bin/bun" ~/.bun/bin',
        'export BUN_INSTALL="$HOME/.bun"\nexport PATH="$BUN_INSTALL/bin:$PATH"',
        {".bunfig.toml": f'[install.scopes]\nprivate = "https://me:{SECRET}@example.com"\n'},
        _NODE | {"word.test.js": "test('word', () => expect(require('left')).toBe('good'));\n"},
        "bun install; rm -r node_modules",
        "bun install --frozen-lockfile && bun test",
        "bun --version",
    ),
    "nvm": Toolchain(
        ["node"],
        "place node ~/.nvm/versions/node/v22",
        'export NVM_DIR="$HOME/.nvm"\nexport PATH="$NVM_DIR/versions/node/v22/bin:$PATH"',
        _NPMRC | {".nvm/versions/node/v22/etc/npmrc": _NPMRC[".npmrc"]},
        _NODE | {".nvmrc": "22\n"},
        "npm install --no-audit; rm -r node_modules",
        "npm ci --offline --no-audit && npm test",
        "node --version; npm --version",
    ),
    "mise": Toolchain(
        ["mise", "node"],
        'mkdir -p ~/.local/bin; cp "$TOOLS/mise/bin/mise" ~/.local/bin\n'
        'place node ~/.local/share/mise/installs/node/"$("$TOOLS/node/bin/node" -p process.versions.node)"',
        'export PATH="$HOME/.local/share/mise/shims:$HOME/.local/bin:$PATH"',
        {".config/mise/config.toml": f'[env]\nPRIVATE_TOKEN = "{SECRET}"\n'},
        _NODE | {"mise.toml": '[tools]\nnode = "22"\n'},
        "mise trust; mise reshim; npm install --no-audit; node -p process.execPath | grep mise/installs",
        "npm test",
        "node --version",
    ),
    "go": Toolchain(
        ["go"],
        "place go/go ~/sdk/go",
        'export PATH="$HOME/sdk/go/bin:$HOME/go/bin:$PATH"',
        {
            ".config/go/env": f"GOPROXY=https://me:{SECRET}@example.com\n",
            ".netrc": f"machine example.com login me password {SECRET}\n",
        },
        {
            "go.mod": "module example.com/app\n\ngo 1.21\n\nrequire example.com/left v1.0.0\n",
            "word_test.go": 'package app\n\nimport (\n\t"example.com/left"\n\t"testing"\n)\n\n'
            'func TestWord(t *testing.T) {\n\tif left.Word != "good" {\n\t\tt.Fail()\n\t}\n}\n',
        },
        f"GOPROXY={URL}/go GOSUMDB=off go mod tidy",
        "go test -count=1 ./...",
        "go version",
    ),
    "cargo": _CARGO,
    "cargo-mirror": _CARGO._replace(
        settings=_CARGO.settings | {".cargo/config.toml": _CARGO_MIRROR + _CARGO_TOKEN}, project=_CRATE
    ),
    "maven": _MAVEN,
    "maven-mirror": _MAVEN._replace(
        settings={".m2/settings.xml": f"<settings>{_SERVERS}{_MAVEN_MIRROR}</settings>"},
        project=_JAVA | {"pom.xml": _POM % ""},
    ),
    "gradle": Toolchain(
        ["gradle", _DEBIAN_JARS],
        *_from_sdkman("gradle", "gradle/share/gradle-9.3.1"),
        {".gradle/gradle.properties": f"privatePassword={SECRET}\n"},
        _JAVA
        | {
            "settings.gradle": "rootProject.name = 'app'\n",
            "build.gradle": "plugins { id 'java' }\ndependencies { testImplementation 'junit:junit:4.x' }\n"
            f"repositories {{ maven {{ url = '{URL}/maven'; allowInsecureProtocol = true }} }}\n",
        },
        "gradle --no-daemon test",
        "gradle --no-daemon --offline test --rerun",
        "gradle --version | grep ^Gradle",
        needs_loopback=True,
    ),
    "bundler": Toolchain(
        ["ruby"],
        "place ruby ~/.rubies/ruby",
        'export GEM_HOME="$HOME/.gem/ruby"\nexport PATH="$GEM_HOME/bin:$HOME/.rubies/ruby/bin:$PATH"',
        {
            ".gem/credentials": f":rubygems_api_key: {SECRET}\n",
            ".bundle/config": f'BUNDLE_EXAMPLE__COM: "me:{SECRET}"\n',
        },
        {
            "Gemfile": f"source '{URL}/ruby'\ngem 'left'\n",
            "check.rb": "require 'left'\nexit WORD == 'good'\n",
        },
        '(cd "$REGISTRY/ruby/gems"; gem build left.gemspec); bundle install; ls ~/.gem/ruby/gems/left-*',
        "bundle exec ruby check.rb",
        "ruby --version; bundle --version",
    ),
}
TOOLCHAINS["conda-run"] = TOOLCHAINS["conda"]._replace(
    install=TOOLCHAINS["conda"].install + "; echo 'always_yes: true' > ~/miniforge3/.condarc",
    profile='export PATH="$HOME/miniforge3/bin:$PATH"',
    settings={".condarc": TOOLCHAINS["conda"].settings[".condarc"]},
    fetch=TOOLCHAINS["conda"].fetch + " --name app",
    test="conda run --name app python check.py",
)

# Copies an installation, and corrects the scripts that name its place. Node's `packages` are other tests'.
_PLACE = """place() {
  mkdir -p "$2"; tar -c -C "$TOOLS/$1" --exclude=./packages . | tar -x -C "$2"
  grep -rlIZF "$TOOLS/${1%%/*}" "$2" | xargs -0r sed -i "s|$TOOLS/$1|$2|g"
  # OpenSSL has the place of its settings compiled in, and Node stops if it is denied that file.
  find "$2" -maxdepth 2 -name 'libcrypto.so.*' -type f -exec sed -i "s|$TOOLS|${TOOLS//[^a-z]/_}|g" {} +
}
"""
_SERVE = f"""
"{sys.executable}" -m http.server --bind 127.0.0.1 --directory "$REGISTRY" {PORT} >/dev/null 2>&1 &
until busybox nc 127.0.0.1 {PORT} </dev/null 2>/dev/null; do kill -0 $!; done
"""


def offline(script, folder, variables):
    """The output of a script that has a loopback interface of its own, and that no process outlives."""
    prefix = [*needs.loopback_only(), "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = f"{needs.program('busybox')} ip link set lo up\n{script}"
    # Java asks the user database for the home folder, and would write to the real one.
    variables = variables | {"JAVA_TOOL_OPTIONS": f"-Duser.home={variables['HOME']}"}
    done = subprocess.run(
        [*prefix, "bash", "-ec", script], cwd=folder, env=variables, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def _sources(toolchain):
    tools = os.environ.get("SNAPSTORE_TEST_TOOLS") or needs.unavailable(
        "SNAPSTORE_TEST_TOOLS is not set; see .ci/full"
    )
    variables = {"TOOLS": tools, "OWN_HOME": needs.own_home()}
    for name in toolchain.needs:
        if name in ("rustup", "pyenv"):
            variables[name.upper()] = needs.program(name)
        elif not Path(tools, name).exists():
            needs.unavailable(f"{name} is not installed; see .ci/full")
    return variables


def set_up(toolchain, home, project, registry):
    """Installs the tool and the project's dependencies. Returns the variables of the user's shell."""
    sources = _sources(toolchain) | {"REGISTRY": str(registry)}
    login = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    write(project, toolchain.project)
    offline(_PLACE + toolchain.install, home, login | sources)
    write(home, toolchain.settings)
    show = f"'{sys.executable}' -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    variables = json.loads(offline(f"{toolchain.profile}\n{show}", project, login))
    del variables["JAVA_TOOL_OPTIONS"]
    offline(_SERVE + toolchain.fetch, project, variables | sources)
    return variables
