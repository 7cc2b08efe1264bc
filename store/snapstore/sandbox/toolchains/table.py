"""The table of ecosystems: where their tools keep what, and which of their settings hold no credential.

A list is a string of words. A path may begin with `~` or with a variable of `LOCATIONS`.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

from snapstore import platforms

LOCATIONS = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    # These three are no variables. They stand for the folders that differ on macOS.
    "@caches": "$XDG_CACHE_HOME",
    "@settings": "$XDG_CONFIG_HOME",
    "@data": "$XDG_DATA_HOME",
    "ASDF_DATA_DIR": "~/.asdf",
    "BUN_INSTALL": "~/.bun",
    "BUN_INSTALL_CACHE_DIR": "$BUN_INSTALL/install/cache",
    "CARGO_HOME": "~/.cargo",
    "CCACHE_DIR": "$@caches/ccache",
    "COREPACK_HOME": "$XDG_CACHE_HOME/node/corepack",
    "DENO_DIR": "$@caches/deno",
    "GOCACHE": "$@caches/go-build",
    "GOENV_ROOT": "~/.goenv",
    "GOMODCACHE": "$GOPATH/pkg/mod",
    "GOPATH": "~/go",
    "GRADLE_USER_HOME": "~/.gradle",
    "HATCH_DATA_DIR": "$@data/hatch",
    "JENV_ROOT": "~/.jenv",
    "MAMBA_ROOT_PREFIX": "~/micromamba",
    "MISE_CONFIG_DIR": "$XDG_CONFIG_HOME/mise",
    "MISE_DATA_DIR": "$XDG_DATA_HOME/mise",
    "MISE_GLOBAL_CONFIG_FILE": "$MISE_CONFIG_DIR/config.toml",
    "NODENV_ROOT": "~/.nodenv",
    "NUGET_PACKAGES": "~/.nuget/packages",
    "PIP_CACHE_DIR": "$@caches/pip",
    "POETRY_CACHE_DIR": "$@caches/pypoetry",
    "POETRY_VIRTUALENVS_PATH": "$POETRY_CACHE_DIR/virtualenvs",
    "PYENV_ROOT": "~/.pyenv",
    "PYTHONUSERBASE": "~/.local",
    "RBENV_ROOT": "~/.rbenv",
    "RUSTUP_HOME": "~/.rustup",
    "SDKMAN_DIR": "~/.sdkman",
    "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
    "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
    "VOLTA_HOME": "~/.volta",
    "WORKON_HOME": "$XDG_DATA_HOME/virtualenvs",
    "YARN_GLOBAL_FOLDER": "~/.yarn/berry",
    "npm_config_cache": "~/.npm",
    "rvm_path": "~/.rvm",
    "@maven": "~/.m2/repository",
    "@pnpm": "$PNPM_HOME/store",
    "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
}
WITH_LOGINS = "$XDG_CACHE_HOME $XDG_CONFIG_HOME $XDG_DATA_HOME $CARGO_HOME $GRADLE_USER_HOME ~/.m2"
"""A folder that holds one of these is never lent whole, whichever variable names it."""
_ON_MACOS = {
    "@caches": "~/Library/Caches",
    "@settings": "~/Library/Application Support",
    "@data": "~/Library/Application Support",
    "PNPM_HOME": "~/Library/pnpm",
}


class Cache(NamedTuple):
    """Never a tool's whole folder, which holds its login."""

    path: str
    package: str = ""
    """Without an overlay, the run gets a link to each folder whose path in the cache matches this.

    If it is empty, the run gets none, since the tool could not work among links.
    """
    is_large: bool = False
    """The links take long to make, so a run that can download the packages gets none."""
    unless_lent: str = ""
    """Nor does a run that is lent a folder of this name."""


class Settings(NamedTuple):
    path: str
    """A relative one is in the project."""
    keys: str
    """Patterns of the keys that a run gets."""
    locations: Mapping[str, str] = {}
    """The keys that move a folder of `LOCATIONS`."""
    are_variables: bool = False
    """The tool takes each key from the environment too, so the run needs no file."""


class Manager(NamedTuple):
    """It keeps toolchains, and picks one each time that a program starts. Every run gets it."""

    root: str
    """The variable that names its folder."""
    parts: str = ""
    program: str = ""
    """It is in use if this program or a part of its folder is on the PATH, or if `root` is set."""
    variables: str = ""
    version_files: str = ""
    """It looks for them in the current folder and those above, and prefers them in this order."""
    settings: tuple[Settings, ...] = ()
    given: Mapping[str, str] = {}
    shared_parts: str = ""
    """In place of `parts`, if its folder also holds one of `WITH_LOGINS`."""


class Ecosystem(NamedTuple):
    manifests: str = ""
    """Patterns of the file names by which a project is known to use it. Only then is the rest lent."""
    programs: str = ""
    variables: str = ""
    caches: tuple[Cache, ...] = ()
    environments: tuple[str, ...] = ()
    """Folders with an environment for each project, whose name holds a digest of the project's path."""
    installations: tuple[str, ...] = ()
    """Patterns of further toolchains that its tools find without the PATH."""
    settings: tuple[Settings, ...] = ()
    managers: tuple[Manager, ...] = ()


class Layout(NamedTuple):
    """The parts of an installation that has all the files of `marks`."""

    marks: str
    parts: str
    settings: str = ""
    """Further files, which a run gets unless they seem to hold a credential."""


_ENV_PARTS = "bin shims libexec plugins completions *.d versions version"
_ONE_DOWN, _TWO_DOWN, _THREE_DOWN = "[^/]+", "[^/]+/[^/]+", "[^/]+/[^/]+/[^/]+"
_ONLY_FILES = "(?!)"
_GO_VARIABLES = "GOFLAGS GOTOOLCHAIN GOPROXY GOSUMDB GOPRIVATE GONOPROXY GONOSUMDB GOEXPERIMENT CGO_ENABLED"
_BUNDLE_KEYS = "BUNDLE_PATH BUNDLE_WITH BUNDLE_WITHOUT BUNDLE_DEPLOYMENT BUNDLE_FROZEN"
_GEM_PARTS = "bin gems specifications extensions bundler plugins cache build_info"
_MISE_FILES = " ".join(
    f"{stem}{kind}.toml"
    for kind in (".{MISE_ENV}.local", ".{MISE_ENV}", ".local", "")
    for stem in (".mise", "mise", "mise/config", ".mise/config", ".config/mise", ".config/mise/config")
)
MISE_KEYS = "tools.* alias.* tool_alias.* settings.idiomatic_version_file* settings.legacy_version_file*"

ECOSYSTEMS: Mapping[str, Ecosystem] = {
    "Python": Ecosystem(
        "pyproject.toml setup.py setup.cfg requirements*.txt Pipfile tox.ini",
        "python python3 pip uv poetry pipenv hatch pdm pytest tox",
        "UV_OFFLINE UV_FROZEN UV_PYTHON UV_PYTHON_PREFERENCE UV_DEFAULT_INDEX UV_INDEX_URL PIP_INDEX_URL",
        caches=(
            Cache("$PIP_CACHE_DIR"),
            Cache("$UV_CACHE_DIR", _ONLY_FILES, is_large=True, unless_lent=".venv"),
            Cache("$UV_PYTHON_INSTALL_DIR", "[^/.][^/]*"),
            Cache("$PYTHONUSERBASE/lib/python*/site-packages", _ONE_DOWN),
            Cache("$POETRY_CACHE_DIR/artifacts"),
            Cache("$POETRY_CACHE_DIR/cache"),
            Cache("$@caches/pdm"),
        ),
        environments=("$POETRY_VIRTUALENVS_PATH", "$WORKON_HOME", "$HATCH_DATA_DIR/env/virtual/*"),
        settings=(
            Settings(
                "$XDG_CONFIG_HOME/uv/uv.toml",
                "index index-url offline python-preference",
                {"cache-dir": "UV_CACHE_DIR"},
            ),
            Settings(
                "$@settings/pypoetry/config.toml",
                "virtualenvs.in-project virtualenvs.create",
                {"cache-dir": "POETRY_CACHE_DIR", "virtualenvs.path": "POETRY_VIRTUALENVS_PATH"},
            ),
            Settings("$POETRY_VIRTUALENVS_PATH/envs.toml", "*.minor *.patch"),
        ),
        managers=(
            Manager("PYENV_ROOT", _ENV_PARTS, "pyenv", "PYENV_VERSION", ".python-version"),
            Manager("", program="uv", version_files=".python-version"),
        ),
    ),
    "conda": Ecosystem(
        "environment.yml environment.yaml",
        "conda mamba micromamba",
        installations=("$CONDA_ROOT/envs/{name}", "$MAMBA_ROOT_PREFIX/envs/{name}", "~/.conda/envs/{name}"),
        managers=(
            Manager("CONDA_PREFIX", variables="CONDA_DEFAULT_ENV CONDA_SHLVL CONDA_EXE CONDA_PYTHON_EXE"),
            Manager("MAMBA_ROOT_PREFIX"),
        ),
    ),
    "Node": Ecosystem(
        "package.json deno.json deno.jsonc",
        "node npm npx yarn pnpm bun deno",
        "npm_config_registry COREPACK_NPM_REGISTRY COREPACK_ENABLE_*",
        caches=(
            Cache("$npm_config_cache/_cacache", _ONLY_FILES, is_large=True),
            Cache("$npm_config_cache/_npx"),
            Cache("$COREPACK_HOME", rf"v\d+/{_TWO_DOWN}"),
            Cache("$YARN_GLOBAL_FOLDER/cache", _ONLY_FILES),
            Cache("$YARN_GLOBAL_FOLDER/metadata"),
            Cache("$@caches/yarn"),
            Cache("$@pnpm"),
            Cache("$@caches/pnpm"),
            Cache("$PNPM_HOME/.tools", _TWO_DOWN),
            Cache("$BUN_INSTALL_CACHE_DIR"),
            Cache("$@caches/node-gyp", _ONE_DOWN),
            Cache("$DENO_DIR/npm"),
            Cache("$DENO_DIR/remote"),
        ),
        settings=(
            Settings(
                "~/.npmrc",
                "registry @*:registry node-linker enable-global-virtual-store",
                {"cache": "npm_config_cache", "store-dir": "@pnpm"},
            ),
            Settings(
                "$XDG_CONFIG_HOME/pnpm/rc", "node-linker enable-global-virtual-store", {"store-dir": "@pnpm"}
            ),
            Settings(
                "~/.yarnrc.yml",
                "npmRegistryServer nodeLinker enableGlobalCache enableTelemetry",
                {"globalFolder": "YARN_GLOBAL_FOLDER"},
            ),
        ),
        managers=(
            Manager("VOLTA_HOME", "bin tools cache tmp log layout.v*"),
            Manager("NODENV_ROOT", _ENV_PARTS, "nodenv", "NODENV_VERSION", ".node-version"),
        ),
    ),
    "Go": Ecosystem(
        "go.mod go.work",
        "go",
        _GO_VARIABLES,
        caches=(
            Cache("$GOMODCACHE", ".*[^/]@[^/]+"),
            Cache("$GOPATH/pkg/sumdb"),
            Cache("$GOCACHE"),
        ),
        installations=("~/sdk/go*",),
        settings=(
            Settings(
                "$@settings/go/env",
                _GO_VARIABLES,
                {name: name for name in ("GOPATH", "GOMODCACHE", "GOCACHE")},
                are_variables=True,
            ),
        ),
        managers=(
            Manager("GOROOT"),
            Manager("GOENV_ROOT", _ENV_PARTS, "goenv", "GOENV_VERSION", ".go-version"),
        ),
    ),
    "Rust": Ecosystem(
        "Cargo.toml",
        "cargo rustc",
        "RUSTFLAGS CARGO_NET_OFFLINE CARGO_INCREMENTAL",
        caches=(
            Cache("$CARGO_HOME/registry", f"src/{_TWO_DOWN}"),
            Cache("$CARGO_HOME/git", f"checkouts/{_TWO_DOWN}"),
            Cache("$@caches/sccache"),
        ),
        settings=(
            Settings(
                "$CARGO_HOME/config.toml",
                "source.*.replace-with source.*.registry registries.*.index net.offline alias.* profile.*"
                " build.rustflags build.target target.*.rustflags target.*.linker",
            ),
        ),
        managers=(
            Manager(
                "RUSTUP_HOME",
                ".",
                "rustup",
                "RUSTUP_TOOLCHAIN RUSTUP_AUTO_INSTALL",
                "rust-toolchain rust-toolchain.toml",
                shared_parts="toolchains settings.toml",
            ),
        ),
    ),
    "Java": Ecosystem(
        "pom.xml build.gradle* settings.gradle* build.sbt deps.edn",
        "java javac mvn gradle sbt",
        caches=(
            Cache("$@maven", _ONLY_FILES),
            Cache("~/.m2/wrapper/dists", _THREE_DOWN),
            Cache("$GRADLE_USER_HOME/caches/modules-2", rf"files-[^/]+/{_TWO_DOWN}/{_TWO_DOWN}"),
            Cache("$GRADLE_USER_HOME/wrapper/dists", _THREE_DOWN),
            Cache("$GRADLE_USER_HOME/jdks", _ONE_DOWN),
            Cache("~/.ivy2/cache"),
            Cache("$@caches/coursier"),
        ),
        installations=("$SDKMAN_DIR/candidates/java/*",),
        settings=(
            Settings(
                "~/.m2/settings.xml",
                "offline mirrors.* activeProfiles.* profiles.profile.id profiles.*.activeByDefault"
                " profiles.profile.repositories.* profiles.profile.pluginRepositories.*",
                {"localRepository": "@maven"},
            ),
            Settings(
                "~/.m2/toolchains.xml", "toolchain.type toolchain.provides.* toolchain.configuration.jdkHome"
            ),
        ),
        managers=(
            Manager("JAVA_HOME"),
            Manager("JENV_ROOT", _ENV_PARTS, "jenv", "JENV_VERSION", ".java-version"),
        ),
    ),
    "Ruby": Ecosystem(
        "Gemfile gems.rb *.gemspec",
        "ruby gem bundle rake",
        _BUNDLE_KEYS,
        caches=(
            Cache("~/.gem/ruby", f"{_ONE_DOWN}/(gems|bundler/gems)/{_ONE_DOWN}"),
            Cache("$XDG_DATA_HOME/gem/ruby", f"{_ONE_DOWN}/(gems|bundler/gems)/{_ONE_DOWN}"),
        ),
        settings=(
            Settings(".bundle/config", _BUNDLE_KEYS, are_variables=True),
            Settings("~/.bundle/config", _BUNDLE_KEYS, {"BUNDLE_PATH": "BUNDLE_PATH"}, are_variables=True),
        ),
        managers=(
            Manager("RBENV_ROOT", _ENV_PARTS, "rbenv", "RBENV_VERSION", ".ruby-version"),
            Manager("rvm_path", "rubies gems"),
            Manager("GEM_HOME", _GEM_PARTS, variables="GEM_PATH"),
            Manager("BUNDLE_PATH", "ruby"),
        ),
    ),
    "Several": Ecosystem(
        managers=(
            Manager(
                "MISE_DATA_DIR",
                "installs shims plugins migrations",
                "mise",
                "MISE_*_VERSION MISE_ENV MISE_OFFLINE",
                f"{_MISE_FILES} .config/mise/conf.d/*.toml .tool-versions",
                (Settings("$MISE_GLOBAL_CONFIG_FILE", MISE_KEYS),),
                # mise trusts a file by its path, and the sandbox bounds what any file can do.
                {"MISE_TRUSTED_CONFIG_PATHS": "/"},
            ),
            Manager(
                "ASDF_DATA_DIR",
                "bin lib shims plugins installs version.txt",
                "asdf",
                "ASDF_*_VERSION ASDF_DIR",
                ".tool-versions",
                (Settings("~/.asdfrc", "legacy_version_file"),),
            ),
        ),
    ),
    "C": Ecosystem("CMakeLists.txt meson.build configure.ac", "cc cmake", caches=(Cache("$CCACHE_DIR"),)),
    "Zig": Ecosystem("build.zig", "zig", caches=(Cache("$XDG_CACHE_HOME/zig"),)),
    ".NET": Ecosystem("*.sln *.csproj *.fsproj", "dotnet", caches=(Cache("$NUGET_PACKAGES"),)),
    "PHP": Ecosystem("composer.json", "php composer", caches=(Cache("$@caches/composer"),)),
    "Dart": Ecosystem("pubspec.yaml", "dart", caches=(Cache("~/.pub-cache/hosted"),)),
    "Elixir": Ecosystem("mix.exs", "mix", caches=(Cache("~/.hex/packages"),)),
    # No file says that a project uses them, so they are never lent.
    "Models": Ecosystem(caches=(Cache("$XDG_CACHE_HOME/huggingface/hub"),)),
}

LAYOUTS = (
    Layout("pkg/tool bin/go", "bin pkg src lib api VERSION go.env"),
    Layout("bin/m2.conf", "bin boot lib conf/logging", "conf/*.xml"),
    Layout("lib/gradle-launcher-*.jar", "bin lib"),
    Layout("release bin/java", "bin lib conf include jre jmods release"),
    Layout("Cellar", "bin sbin lib include share opt Cellar"),
    Layout(
        "conda-meta",
        "bin sbin condabin lib libexec include share ssl conda-meta etc/profile.d *-conda-*",
        ".condarc condarc condarc.d/* etc/gitconfig",
    ),
)


def located(
    path: str, home: str, variables: Mapping[str, str], *, is_macos: bool = platforms.IS_MACOS
) -> str:
    """Empty if it begins with a variable that is not set and has no default."""
    first, slash, rest = path.partition("/")
    if first == "~":
        return os.path.join(home, rest)
    if not first.startswith("$"):
        return path
    # GOPATH is a list, and its first folder holds the cache.
    if not os.path.isabs(folder := variables.get(name := first[1:], "").partition(":")[0]):
        default = _ON_MACOS[name] if is_macos and name in _ON_MACOS else LOCATIONS.get(name, "")
        folder = located(default, home, variables, is_macos=is_macos)
    return folder and os.path.normpath(folder + slash + rest)


def package_caches() -> tuple[bytes, ...]:
    """Their usual paths in a home, on Linux, as in a container, and on macOS."""
    paths = (cache.path for each in ECOSYSTEMS.values() for cache in each.caches if "*" not in cache.path)
    found = (located(path, "", {}, is_macos=is_macos) for path in paths for is_macos in (False, True))
    return tuple(dict.fromkeys(map(os.fsencode, found)))
