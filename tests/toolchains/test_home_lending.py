"""What a run gets of the user's home, with scripts in place of the tools."""

import base64
import hashlib
import os
import subprocess
import sys

import pytest

from support import needs
from support.files import Executable, Link, let_clock_move, read, write
from support.runner import Runner
from support.servers import canary_server

SECRET = "planted-credential"
CRATE = ".cargo/registry/src/example.com-1/left-1/lib.rs"


@pytest.fixture
def home(tmp_path):
    return write(tmp_path / "home", {"notes": SECRET})


@pytest.fixture
def host(home):
    return write(home / "src/app", {"Cargo.toml": ""})


@pytest.fixture(params=["bwrap", "bwrap as an ordinary user", "landlock"])
def isolated(request, host):
    provider = request.param.split()[0]
    needs.bubblewrap() if provider == "bwrap" else needs.landlock()
    return Runner(host, provider, ordinary="ordinary" in request.param)


@pytest.fixture
def bwrap(host):
    needs.bubblewrap()
    return Runner(host, "bwrap", ordinary=False)


def contents(home):
    """Without snap's note that a provider works."""
    return {path: hash(each) for path, each in read(home).items() if not path.startswith(".cache/snapstore")}


def script(text):
    return Executable(f"#!/bin/sh\n{text}\n".encode())


def on_path(*folders):
    return {"PATH": ":".join(map(str, [*folders, "/usr/bin", "/bin"]))}


def test_a_cache_is_readable_takes_packages_and_stays_as_it_was(isolated, home):
    write(
        home, {CRATE: "left", ".cargo/credentials.toml": SECRET, "go/pkg/mod/a@v1/a.go": "of another project"}
    )
    before = contents(home)
    added = "~/.cargo/registry/src/example.com-1/right-1"
    hidden = (
        f"~/.cargo/credentials.toml {home}/.cargo/credentials.toml {home}/notes {home}/go/pkg/mod/a@v1/a.go"
    )
    done = isolated.sh(f"cat ~/{CRATE}; mkdir {added}; echo x > ~/{CRATE} || true; ! cat {hidden}", "--dev")
    assert done.out == "left" and contents(home) == before
    assert isolated.sh(f"cat ~/{CRATE}; test ! -e {added}", "--dev").out == "left"
    assert isolated.sh("ls -A ~").out == "app\n"


def test_a_cache_that_cannot_be_overlaid_is_linked(bwrap, home, host):
    write(host, {"go.mod": ""})
    write(home, {CRATE: "left", "go/pkg/mod/a@v1/a.go": "a"})
    with needs.tmpfs(home / ".cargo/registry/mounted", "1m"):
        assert (
            bwrap.sh(f"cat ~/{CRATE}; touch ~/.cargo/registry/new; echo $HOME", "--dev").out
            == "left/sandbox\n"
        )


def test_a_kept_sandbox_keeps_its_packages_and_the_release_frees_them(isolated, home, tmp_path):
    write(home, {CRATE: "left"})
    isolated.sh("echo right > ~/.cargo/registry/added", "--dev", "--keep", "--name", "a")
    assert isolated.snap("exec", "a", "--", "sh", "-c", "cat ~/.cargo/registry/added").out == "right\n"
    isolated.snap("stop", "a", "--yes")
    assert not list((tmp_path / "store").rglob("added"))


@pytest.mark.parametrize("how", ["variable", "link"])
def test_a_tool_folder_on_another_disk_is_found_and_stays_writable(isolated, home, tmp_path, how):
    moved = write(tmp_path / "disk", {CRATE: "left", ".cargo/credentials.toml": SECRET}) / ".cargo"
    write(
        moved,
        {"bin/cargo": script('cd "${CARGO_HOME:-$HOME/.cargo}"; touch lock; cat registry/src/*/*/*; ls')},
    )
    env = on_path(moved / "bin") | {"CARGO_HOME": str(moved)}
    if how == "link":
        env = on_path(write(home, {".cargo": Link(str(moved))}) / ".cargo/bin")
    out = isolated.sh("cargo", "--dev", env=env).out
    assert out.startswith("left") and "credentials" not in out and not (moved / "lock").exists()


def test_a_manifest_in_a_subfolder_or_the_command_itself_brings_the_caches(bwrap, home, host):
    write(home, {"go/pkg/mod/a@v1/a.go": "a", "bin/go": script("cat ~/go/pkg/mod/*/*")})
    assert bwrap.snap("run", "--dev", "--", "go", env=on_path(home / "bin")).out == "a"
    write(host, {"services/api/go.mod": ""})
    assert bwrap.sh("cat ~/go/pkg/mod/*/*", "--dev").out == "a"


def test_settings_arrive_without_credentials_and_follow_the_users_until_the_run_edits_them(isolated, home):
    def settings(name):
        return (
            f'[source.{name}]\nregistry = "https://me:{SECRET}@example.com"\n[registry]\ntoken = "{SECRET}"\n'
        )

    show = "cat ~/.cargo/config.toml"
    write(home, {".cargo/config.toml": settings("first")})
    assert (
        isolated.sh(show, "--dev", "--name", "a").out
        == '"source"."first"."registry" = "https://example.com"\n'
    )
    write(home, {".cargo/config.toml": settings("second")})
    assert "second" in isolated.sh(f"{show}; echo own > ~/.cargo/config.toml", "--continue", "a").out
    assert isolated.sh(show, "--continue", "a").out == "own\n"


def test_what_home_copy_names_is_copied_whole_instead(isolated, home):
    write(home, {CRATE: "left", ".cargo/config.toml": "# mine\n[net]\noffline = true\n"})
    done = isolated.sh(
        f"echo more >> ~/{CRATE}; head -1 ~/.cargo/config.toml", "--dev", "--home-copy", "~/.cargo"
    )
    assert done.out == "# mine\n" and (home / CRATE).read_text() == "left"


def test_a_broken_settings_file_is_named(bwrap, home):
    write(home, {".cargo/config.toml": "[source\n"})
    assert f"{home}/.cargo/config.toml" in bwrap.sh("true", "--dev", code=125).err


@pytest.mark.parametrize("flags", [[], ["--dev"]])
def test_the_user_database_names_the_home_that_the_command_has(bwrap, home, flags):
    code = "import os, pwd; print(pwd.getpwuid(os.getuid()).pw_dir, os.environ['HOME'])"
    expected = str(home) if flags else "/sandbox"
    assert bwrap.snap("run", *flags, "--", sys.executable, "-c", code).out.split() == [expected, expected]


def test_the_home_is_no_way_around_a_protected_path_and_nothing_is_written_beside_the_project(bwrap, host):
    write(host, {".vscode/tasks.json": "{}"})
    attempts = (
        "for path in ~/app/.vscode/tasks.json ../notes ~/notes; do touch $path && echo $path || true; done"
    )
    assert bwrap.sh(attempts, "--deps").out == f"{host.parents[1]}/notes\n"


def test_a_project_that_is_named_like_a_tools_folder_gets_the_cache(bwrap, home):
    write(home, {"go/pkg/mod/a@v1/a.go": "a", "work/go/go.mod": ""})
    done = Runner(home / "work/go", "bwrap", ordinary=False).sh("cat ~/go/pkg/mod/*/*; ls", "--dev")
    assert done.out == "ago.mod\n"


def make_poetry_environment(home, project):
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project)).digest()).decode()[:8]
    venv = home / f".cache/pypoetry/virtualenvs/app-{digest}-py3"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")), {"app.pth": f"{project}/src\n"})
    return venv


@pytest.mark.parametrize("rule", [None, ".venv", ".venv/"])
def test_the_projects_own_environment_is_lent_and_leads_to_the_workspace(runner, home, host, rule):
    """With a rule, the project also has a `.venv` file that names the environment."""
    write(host, {"pyproject.toml": "", "src/app.py": "print('old')"})
    venv, other = make_poetry_environment(home, host), make_poetry_environment(home, home / "other")
    if rule:
        write(host, {".venv": f"{venv}\n", ".gitignore": rule})
    before = contents(home)
    place = venv if runner.provider == "bwrap" else ".venv"
    edit = f"echo \"print('new')\" > src/app.py; touch {place}/added; {place}/bin/python -Bc 'import app'"
    hidden = "" if runner.provider == "local" else f"; ! cat {other}/pyvenv.cfg"
    assert runner.sh(edit + hidden, "--dev", "--name", "a").out == "new\n" and contents(home) == before
    assert runner.snap("diff", "--run", "a", "--name-only").out == "src/app.py\n"


def test_relative_ways_from_lent_files_to_a_cache_still_lead_there(runner, home, host):
    store = ".local/share/pnpm/store/v10/links/left"
    write(home, {".yarn/berry/cache/left.zip": "zip", f"{store}/index.js": "js"})
    lent = {".pnp.cjs": '"../../.yarn/berry/cache/left.zip"', "node_modules/left": Link(f"../../../{store}")}
    write(host, {"package.json": "{}", ".gitignore": ".pnp.cjs\nnode_modules\n", **lent})
    assert runner.sh("xargs cat < .pnp.cjs; cat node_modules/left/index.js", "--dev").out == "zipjs"


def test_a_tool_that_is_linked_on_the_path_runs_from_a_shell(isolated, home):
    venv = home / ".local/share/pipx/venvs/tool"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(venv, {"bin/tool": Executable(f"#!{venv}/bin/python\nprint('tool')".encode()), "token": SECRET})
    launcher = {"start": script('exec "$(dirname "$(realpath "$0")")/node"'), "node": script("echo launcher")}
    write(home / ".local/share/launcher/1", launcher)
    links = {
        "tool": Link(f"{venv}/bin/tool"),
        "start": Link("../share/launcher/1/start"),
        "key": Link("../../notes"),
    }
    env = on_path(write(home / ".local/bin", links))
    assert isolated.sh(f"tool; start; ! cat {venv}/token {home}/notes", env=env).out == "tool\nlauncher\n"


def test_an_installation_on_the_path_comes_with_its_parts_but_not_its_settings(isolated, home):
    go = {"bin/go": script('cd "$(dirname "$0")/.."; cat src/a pkg/tool/a'), "src/a": "1", "pkg/tool/a": "2"}
    maven = {"bin/mvn": script('cat "$(dirname "$0")/../boot/a"'), "bin/m2.conf": "", "boot/a": "3"}
    tops = (
        write(home / "sdk/go", go),
        write(home / "maven", maven | {"conf/settings.xml": f"<password>{SECRET}</password>"}),
    )
    env = on_path(*(top / "bin" for top in tops))
    assert isolated.sh(f"go; mvn; ! cat {tops[1]}/conf/settings.xml", env=env).out == "123"


def test_java_is_told_of_the_proxy(isolated, host):
    needs.program("javac")
    main = "public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream(); }"
    write(host, {"Get.java": f"class Get {{ {main} }}"})
    with canary_server() as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        isolated.snap(
            "run", "--provider", isolated.provider, "--allow-host", "127.0.0.1", "--", "java", "Get.java", url
        )
        assert len(server.requests) == 1


def test_a_lent_build_stays_current_for_the_projects_files_and_for_no_others(bwrap, host):
    write(host, {".gitignore": "target\n", "main.rs": "old", "target/main": ""})
    os.utime(host / "main.rs", (1, 1))
    let_clock_move()
    is_current = "if [ main.rs -nt target/main ]; then echo stale; else echo current; fi"
    assert bwrap.sh(f"{is_current}; echo new > main.rs", "--dev", "--name", "a").out == "current\n"
    assert bwrap.sh(is_current, "--dev").out == "current\n"
    assert bwrap.sh(is_current, "--continue", "a").out == "stale\n"
    assert bwrap.sh(is_current, "--dev", "--from", "a@1").out == "stale\n"


@pytest.mark.parametrize("variable", ["CCACHE_DIR", "RUSTUP_HOME", "PATH", "none, but pnpm's record"])
def test_a_link_that_came_with_the_project_lends_nothing(isolated, home, host, variable):
    private = write(home / ".ssh", {"id": SECRET})
    write(host, {"CMakeLists.txt": "", ".pnpm-store": Link(str(private))})
    env = on_path(host / ".pnpm-store") if variable == "PATH" else {variable: f"{host}/.pnpm-store"}
    if "pnpm" in variable:
        record = {"node_modules/.modules.yaml": "storeDir: /proc/self/cwd/.pnpm-store/v3\n"}
        env = {}
        write(host, {"package.json": "{}", ".gitignore": "node_modules\n", **record})
    isolated.sh(f"! cat {private}/id", "--dev", env=env)


def test_a_conda_git_can_read_its_own_settings_unless_they_hold_a_credential(isolated, home):
    files = {
        "conda-meta/history": "",
        "bin/tool": Executable(b""),
        "etc/gitconfig": "[http]\nsslVerify = true\n",
    }
    prefix = write(home / "conda", files)
    env = {"PATH": f"{os.environ['PATH']}:{prefix}/bin"}
    isolated.sh(f"grep sslVerify {prefix}/etc/gitconfig", env=env)
    write(prefix, {"etc/gitconfig": f'[url "https://me:{SECRET}@example.com/"]\n'})
    isolated.sh(f"! cat {prefix}/etc/gitconfig", env=env)


def test_a_project_that_poses_as_an_installation_lends_nothing_through_its_links(isolated, home, host):
    private = write(home / "private", {"a": SECRET})
    posing = {"x/conda-meta/history": "", "x/condarc.d": Link(str(private))}
    write(host, {".gitignore": ".venv\n", ".venv/pyvenv.cfg": f"home = {host}/x/bin\n", **posing})
    isolated.sh(f"! cat {private}/a", "--dev")


def test_a_link_that_a_run_leaves_in_a_shared_folder_lends_nothing(isolated, home, host):
    write(home, {".ssh/id": SECRET, ".cargo/registry/a": ""})
    write(home, {"config/snapstore/sandbox.json": '{"additionalReadwritePaths": ["~/.cargo"]}'})
    env = {"XDG_CONFIG_HOME": f"{home}/config"}
    isolated.sh(f"cd {home}/.cargo; rm -r registry; ln -s ../.ssh registry", "--dev", env=env)
    isolated.sh(f"! cat {home}/.ssh/id", "--dev", env=env)


@pytest.mark.parametrize("flags", [[], ["--dev"]])
def test_a_link_that_a_run_leaves_on_the_path_lends_nothing(isolated, home, host, flags):
    private, env = write(home / ".ssh", {"id": SECRET}), on_path(host / "bin")
    isolated.sh(f"ln -s {private} bin", "--name", "a", *flags, env=env)
    isolated.sh(f"! cat {private}/id", "--continue", "a", env=env)


def test_a_link_in_place_of_a_cache_within_another_is_not_mounted(bwrap, home, host, tmp_path):
    private, disk = write(home / ".ssh", {"id": SECRET}), write(tmp_path / "disk", {"pip/a": ""})
    write(host, {"setup.py": ""})
    env = {"UV_CACHE_DIR": str(disk), "PIP_CACHE_DIR": f"{disk}/pip"}
    plant = f"cat ~/.cache/pip/a; rm -r {disk}/pip; ln -s {private} {disk}/pip"
    bwrap.sh(plant, "--dev", "--keep", "--name", "a", env=env)
    done = bwrap.snap("exec", "a", "--", "sh", "-c", "cd ~/.cache/pip && cat id && touch b; true", env=env)
    assert SECRET not in done.out and os.listdir(private) == ["id"]


def test_a_folder_that_is_shared_with_a_login_is_not_lent_whole(isolated, home, host):
    write(home, {".cargo/credentials.toml": SECRET, ".cargo/toolchains/a": "rust", ".cache/hub/a": SECRET})
    write(host, {"setup.py": ""})
    env = {"RUSTUP_HOME": f"{home}/.cargo", "PIP_CACHE_DIR": f"{home}/.cache"}
    show = f"cat $RUSTUP_HOME/toolchains/a $RUSTUP_HOME/credentials.toml {home}/.cache/hub/a || true"
    assert isolated.sh(show, "--dev", env=env).out == "rust"


def test_a_linked_tool_comes_without_its_passwords_and_a_lookalike_without_its_sources(isolated, home):
    conf = {"conf/db.conf": f"password={SECRET}", "conf/old.conf": f"# token: {SECRET}", "conf/log": "1"}
    write(home / "tool", {"bin/tool": script(f"cat {home}/tool/conf/log"), "lib/a.jar": "", **conf})
    write(home / "other", {"bin/a": "", "pkg/tool/a.go": SECRET, "release/a": SECRET})
    env = on_path(write(home / "bin", {"tool": Link("../tool/bin/tool")}), home / "other/bin")
    show = f"tool; cd {home}; cat tool/conf/db.conf tool/conf/old.conf other/pkg/tool/a.go other/release/a"
    assert isolated.sh(f"{show} || true", env=env).out == "1"


def test_a_part_of_a_version_manager_on_another_disk_is_lent(isolated, home, tmp_path):
    disk = write(tmp_path / "disk", {"1/name": "one"})
    write(home, {".pyenv/shims/python": script("cat $PYENV_ROOT/versions/1/name")})
    write(home, {".pyenv/versions": Link(str(disk))})
    for flags in [], ["--dev"]:
        assert isolated.sh("python", *flags, env=on_path(home / ".pyenv/shims")).out == "one"


def test_the_gems_folder_of_bundlers_own_settings_is_lent(isolated, home, host):
    write(home, {".bundle/config": f'---\nBUNDLE_PATH: "{home}/gems"\n', "gems/ruby/a": "gem"})
    write(host, {"Gemfile": ""})
    assert isolated.sh("cat $BUNDLE_PATH/ruby/a", "--dev").out == "gem"


def test_a_link_that_was_left_in_the_runs_home_does_not_keep_an_old_version(bwrap, home, tmp_path):
    write(home, {f"sdk/{name}/bin/tool": script(f"echo {name}") for name in ("old", "new")})
    env = on_path(write(home / "sdk", {"current": Link("new/bin")}) / "current")
    bwrap.sh("touch ~/sdk/mark", "--dev", "--keep", "--name", "a", env=env)
    # As a snap leaves it that is killed while its command runs.
    write(next((tmp_path / "store").rglob("mark")).parent, {"current": Link("old/bin")})
    assert bwrap.snap("exec", "a", "--", "sh", "-c", "tool", env=env).out == "new\n"


def test_a_command_with_the_users_home_needs_no_copy_of_its_settings(home, host):
    write(home, {".cargo/config.toml": "[source\n"})
    assert Runner(host, "local", ordinary=False).sh("echo ran", "--dev").out == "ran\n"


def test_more_links_on_the_path_than_a_sandbox_can_have_mounts(bwrap, home):
    names = [f"tool{number}" for number in range(3100)]
    write(home / "programs", dict.fromkeys(names, script("echo ran")))
    write(home / "mixed", dict.fromkeys(names[:20], script("echo too")) | {"login": SECRET})
    write(home / "bin", {name: Link(f"../programs/{name}") for name in names})
    write(home / "bin", {f"mixed-{name}": Link(f"../mixed/{name}") for name in names[:20]})
    done = bwrap.sh(f"tool7; mixed-tool7; ! cat {home}/mixed/login", env=on_path(home / "bin"))
    assert done.out == "ran\ntoo\n"


def test_lending_does_not_remove_the_packages_that_the_run_installed_before(isolated, home, host):
    packages = ".local/lib/python3/site-packages"
    write(home, {f"{packages}/users.py": "", "src/app/setup.py": ""})
    isolated.sh(f"mkdir -p ~/{packages}; echo own > ~/{packages}/own.py", "--name", "a")
    isolated.sh("true", "--continue", "a", "--dev")
    assert isolated.sh(f"cat ~/{packages}/own.py", "--continue", "a", "--no-deps").out == "own\n"


def test_yarns_virtual_way_to_a_cache_still_leads_there(runner, home, host):
    write(home, {".yarn/berry/cache/left.zip": "zip"})
    way = '"./.yarn/__virtual__/left-1/3/.yarn/berry/cache/left.zip"'
    write(host, {"package.json": "{}", ".gitignore": ".pnp.cjs\n", ".pnp.cjs": way})
    folder, way = runner.sh("pwd; xargs < .pnp.cjs", "--dev").out.split()
    steps, rest = way.split("/", 5)[4:]
    assert (
        os.path.normpath(f"{folder}/.yarn/{'../' * int(steps)}{rest}") == f"{home}/.yarn/berry/cache/left.zip"
    )
