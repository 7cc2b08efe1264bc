"""Interactive programs that are installed under the user's home."""

import json
import os
import shlex
import subprocess
import sys

import pexpect
import pytest

from support import needs
from support.files import Executable, Link, write
from support.processes import command, finish, on_terminal, snap

PYTHON_TOOL = """
import os, greeting
def main():
    print(greeting.TEXT, open(os.path.expanduser("~/.tool/login")).read(), open("deps/extra").read())
    print("home:", os.path.exists(os.environ["REAL_HOME"] + "/secret"))
    print("got", input("name? "), os.get_terminal_size().columns, os.isatty(os.open("/dev/tty", os.O_RDWR)))
"""
NODE_TOOL = """#!/usr/bin/env node
const fs = require("fs"), read = (path) => fs.readFileSync(path, "utf8");
console.log(require("./greeting"), read(require("os").homedir() + "/.tool/login"), read("deps/extra"));
console.log("home:", fs.existsSync(process.env.REAL_HOME + "/secret") ? "True" : "False");
const lines = require("readline").createInterface(process.stdin, process.stdout);
lines.question("name? ", (name) => {
  console.log("got", name, `${process.stdout.columns}`, process.stdin.isTTY ? "True" : "False");
  lines.close();
});
"""


@pytest.fixture(autouse=True)
def default_provider(config):
    needs.bubblewrap()


def install_venv_script(home):
    """As pipx does it: a venv of its own, and a link on the PATH."""
    venv = home / ".local/share/venvs/tool"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")), {"tool.py": PYTHON_TOOL, "greeting.py": "TEXT = 'hello'"})
    write(venv, {"bin/tool": Executable(f"#!{venv}/bin/python\nimport tool\ntool.main()\n".encode())})
    write(home, {".local/bin/tool": Link(str(venv / "bin/tool"))})
    return home / ".local/bin"


def install_npm_package(home):
    manifest = json.dumps({"name": "tool", "version": "1.0.0", "bin": {"tool": "tool.js"}})
    source = write(
        home / "source",
        {"package.json": manifest, "tool.js": NODE_TOOL, "greeting.js": "module.exports = 'hello'"},
    )
    quiet = ["--offline", "--no-audit", "--no-fund", "--no-update-notifier", "--install-links"]
    subprocess.run(
        [needs.program("npm"), "install", "--global", *quiet, "--prefix", home / ".npm-global", source],
        check=True,
    )
    return home / ".npm-global/bin"


@pytest.mark.parametrize("install", [install_venv_script, install_npm_package])
def test_a_program_from_the_home_has_a_terminal_its_login_and_the_extras(host, tmp_path, install):
    home = write(tmp_path / "home", {".tool/login": "token", "secret": ""})
    write(host, {".gitignore": "deps\n", "deps/extra": "extra"})
    env = {"PATH": f"{install(home)}:{os.environ['PATH']}"}
    flags = ["--yes", "--home-copy", "~/.tool", "--with", "deps", "--env", f"REAL_HOME={home}"]
    terminal = on_terminal("run", *flags, "--", "tool", cwd=host, env=env)
    terminal.expect(r"(?s)hello token extra.*home: False.*name\? ")
    terminal.sendline("Ada")
    terminal.expect("got Ada 80 True")
    assert finish(terminal)[1] == 0


INTERACTIVE = """
import os, signal
def resized(*_): print("columns", os.get_terminal_size().columns)
signal.signal(signal.SIGWINCH, resized)
try:
    input("first? ")
except KeyboardInterrupt:
    open("note", "w").write(input("interrupted; second? "))
"""


def test_resizing_and_ctrl_c_reach_the_program_and_the_terminal_works_afterwards(host):
    terminal = on_terminal("run", "--", sys.executable, "-c", INTERACTIVE, cwd=host)
    terminal.expect("first")
    terminal.setwinsize(30, 123)
    terminal.expect("columns 123")
    terminal.sendintr()
    terminal.expect("second")
    terminal.sendline("typed")
    for question, answer in (("eep for later", "a"), ("Keep the sandbox", "n")):
        terminal.expect(question)
        terminal.sendline(answer)
    assert finish(terminal)[1] == 0 and (host / "note").read_text() == "typed"


def test_the_sandbox_never_holds_the_users_terminal(host):
    terminal = on_terminal(
        "run", "--yes", "--", "sh", "-c", "stat -L -c 'device %t:%T' /proc/self/fd/0; read x", cwd=host
    )
    terminal.expect(r"device (\w+):(\w+)\s")
    own = os.stat(f"/proc/{terminal.pid}/fd/0").st_rdev
    assert tuple(int(number, 16) for number in terminal.match.groups()) != (os.major(own), os.minor(own))
    terminal.sendline("")
    assert finish(terminal)[1] == 0


def test_a_program_that_cannot_start_on_a_terminal_is_exit_125(host):
    write(host, {"broken": Executable(b"#!/no/such/shell\n")})
    assert finish(on_terminal("run", "--", "./broken", cwd=host))[1] == 125


def test_a_lone_script_brings_nothing_but_itself(host, tmp_path):
    write(tmp_path, {"scripts/look": Executable(b'#!/bin/sh\nls "$(dirname "$0")"\n'), "scripts/secret": ""})
    assert snap("run", "--", tmp_path / "scripts/look", cwd=host).out == "look\n"


def test_in_the_background_it_gets_none_of_what_is_typed_for_the_shell(host):
    shell = pexpect.spawn("bash", ["--norc", "-i"], cwd=host, encoding="utf-8", timeout=30)
    reader = ["run", "--yes", "--", "sh", "-c", "echo re''ady; read line; echo stolen $line; read line <&1"]
    shell.sendline(shlex.join(command(reader)) + " &")
    shell.expect("ready")
    for number in range(5):
        shell.sendline(f"echo $(({number} + 100))")
        assert shell.expect([f"10{number}\r", "stolen echo"]) == 0
    shell.sendline("kill %1; wait; exit")
    shell.expect(pexpect.EOF)


def test_in_a_pipeline_it_gets_whole_lines_and_ctrl_z_suspends_it(host):
    shell = pexpect.spawn("bash", ["--norc", "-i"], cwd=host, encoding="utf-8", timeout=30)
    reader = ["run", "--yes", "--", "sh", "-c", "echo re''ady; read line < /dev/tty; echo got $line; cat"]
    shell.sendline(shlex.join(command(reader)) + " | cat; echo en''ded")
    shell.expect("ready")
    shell.sendcontrol("z")
    shell.expect("Stopped")
    shell.sendline("fg; echo fin''ished")
    shell.expect(r"\| cat")
    shell.sendline("typed")
    shell.expect("got typed")
    shell.sendeof()
    shell.expect("finished")
    shell.close(force=True)
