"""What Linux can imitate of other systems. Nothing here runs on macOS or Windows."""

import ctypes
import errno
import os
import shlex
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest

from snapstore import InputError, MachineError, Store, platforms
from support import needs
from support.files import read, write
from support.processes import SNAP, snap


def failing_with(number):
    def fail(*_):
        ctypes.set_errno(number)
        return -1

    return fail


def statfs_saying(name, flags):
    """Fills in `struct statfs`, whose fields are given here as <sys/mount.h> orders them."""

    def statfs(_, answer):
        struct.pack_into(
            "IiQQQQQ2iIIII16s1024s1024s8I", answer, 0, *[7] * 11, flags, 7, name, b"", b"", *[0] * 8
        )
        return 0

    return statfs


@pytest.fixture
def macos(monkeypatch):
    """A stand-in for the C library of macOS, which notes its calls and does the work as Linux would."""
    linux, calls = platforms.libc(), []

    def renameatx_np(*arguments):
        calls.append({2: "RENAME_SWAP", 4: "RENAME_EXCL"}[arguments[-1]])
        return linux.renameat2(*arguments[:-1], {2: 2, 4: 1}[arguments[-1]])

    def fcntl(fd, command):
        calls.append({51: "F_FULLFSYNC"}[command])
        return linux.fsync(fd)

    def fsync_volume_np(fd, flags):
        calls.append({3: "fsync_volume_np"}[flags])
        return linux.syncfs(fd)

    library = SimpleNamespace(
        calls=calls,
        renameatx_np=renameatx_np,
        fcntl=fcntl,
        fsync_volume_np=fsync_volume_np,
        statfs=statfs_saying(b"apfs", 0x1000),
    )
    monkeypatch.setattr(platforms, "IS_MACOS", True)
    monkeypatch.setattr(platforms, "libc", lambda: library)
    return library


def restore_over_edits(project, host, count=1):
    files = {"edited": "old", **{f"deleted{number}": "old" for number in range(count)}}
    write(host, files)
    id = project.snapshot().id
    before = read(host)
    for name in files:
        (host / name).unlink()
    write(host, {"edited": "new"})
    project.restore(id)
    assert read(host) == before


def test_on_macos_a_write_swaps_names_and_flushes_the_drive(macos, project, host):
    restore_over_edits(project, host)
    assert set(macos.calls) == {"RENAME_SWAP", "RENAME_EXCL", "F_FULLFSYNC"}
    restore_over_edits(project, host, count=300)
    assert "fsync_volume_np" in macos.calls


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.ENOTTY, errno.EINVAL])
def test_on_macos_a_disk_without_those_calls_gets_plain_ones(macos, project, host, monkeypatch, number):
    macos.fcntl = macos.renameatx_np = failing_with(number)
    macos.fsync_volume_np = lambda *_: number
    flushed = []
    monkeypatch.setattr(os, "fsync", flushed.append)
    monkeypatch.setattr(os, "sync", lambda: flushed.append("all"))
    restore_over_edits(project, host)
    assert flushed and "all" not in flushed
    restore_over_edits(project, host, count=300)
    assert "all" in flushed


def test_on_macos_a_failed_flush_is_not_hidden_by_a_weaker_one(macos, project, host):
    macos.fcntl = failing_with(errno.EIO)
    write(host, {"file": "content"})
    with pytest.raises(MachineError, match="Input/output error"):
        project.snapshot()


@pytest.mark.parametrize("function", ["statfs", "statfs$INODE64"])
def test_on_macos_a_store_on_a_network_disk_is_refused(macos, function):
    setattr(macos, function, statfs_saying(b"smbfs", 0x18))
    with pytest.raises(MachineError, match=r"network file system \(smbfs\)"):
        Store.open()


def test_on_macos_an_older_python_waits_through_the_c_library(macos, monkeypatch):
    def waitid(kind, pid, info, options):
        """Fills in `siginfo_t`, whose fields are given here as <sys/signal.h> orders them."""
        found = real(kind, pid, options)
        info[:6] = found.si_signo, 0, found.si_code, found.si_pid, found.si_uid, found.si_status
        return 0

    real, macos.waitid = os.waitid, waitid
    monkeypatch.delattr(os, "waitid")
    with subprocess.Popen(["sh", "-c", "exit 7"]) as child:
        assert platforms.waitid(child.pid, os.WEXITED | os.WNOWAIT) == (os.CLD_EXITED, 7)
    assert child.returncode == 7


def test_the_everyday_commands_work_without_proc(host):
    write(host, {"file": "old\n"})
    script = f"""
        mount -t tmpfs none /proc
        snap() {{ {shlex.join(SNAP)} "$@"; }}
        snap snapshot
        echo mine > other
        snap diff @ . || test $? = 1
        snap run --provider local -- sh -c 'echo new > file'
        snap apply --yes
        cat file
        snap undo --yes
        snap verify
    """
    done = subprocess.run(
        [*needs.own_namespaces(), "sh", "-ec", script], cwd=host, capture_output=True, text=True, input=""
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "other" in done.stdout and "\nnew\n" in done.stdout
    assert (host / "file").read_text() == "old\n"


@pytest.mark.parametrize(("on_disk", "typed"), [("App", "app"), ("Ärger", "äRGER")])
def test_two_spellings_of_a_folder_are_one_project(store, folding_disk, on_disk, typed):
    folder = write(folding_disk / on_disk, {"src/file": "one"})
    snap("snapshot", folding_disk / typed)
    write(folder, {"src/file": "another"})
    snap("snapshot", folder)
    assert [project.folder for project in store.projects()] == [folder]
    assert len(snap("log", "--json", cwd=folding_disk / typed / "SRC").json["entries"]) == 2
    write(folder, {"src/file": "and a third"})
    snap("restore", "@", "--yes", "--", "file", cwd=folding_disk / typed / "src")
    assert (folder / "src/file").read_text() == "another"


@pytest.mark.parametrize("id", [None, "named"])
def test_a_project_that_was_recorded_under_another_spelling_is_found(store, folding_disk, id):
    first = store.project(write(folding_disk / "app", {"src/file": "one"}), id=id).snapshot()
    (folding_disk / "app").rename(folding_disk / "between")
    folder = (folding_disk / "between").rename(folding_disk / "App")
    for project in (store.project(folder, id=id), store.find_project(folder / "src", id=id)):
        assert [entry.id for entry in project.log()] == [first.id]
    write(folder, {"src/file": "another"})
    naming = ["--project", id] if id else []
    snap(*naming, "restore", "@", "--yes", "--", "file", cwd=folder / "src")
    assert (folder / "src/file").read_text() == "one"
    assert len(store.projects()) == 1 and store.verify().ok


def test_where_case_matters_two_spellings_stay_two_projects(store, tmp_path):
    for name in ("App", "aPP", "Ä", "ä"):
        store.project(write(tmp_path / name, {"file": name})).snapshot()
    assert [len(project.log()) for project in store.projects()] == [1, 1, 1, 1]
    assert "is outside" in snap("restore", "@", "--", "../aPP/file", cwd=tmp_path / "App", code=2).err


def test_another_spelling_does_not_lead_a_checkout_into_the_store(folding_disk, host):
    with Store.open(folding_disk / "Store") as store:
        id = store.project(write(host, {"file": "content"})).snapshot().id
        with pytest.raises(InputError, match="is part of the store"):
            store.checkout(id, folding_disk / "store/packs/new")


def as_on_windows(code, *arguments):
    pretend = "import runpy, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; "
    return subprocess.run([sys.executable, "-c", pretend + code, *arguments], capture_output=True, text=True)


def test_on_windows_the_library_and_the_command_name_wsl():
    message = as_on_windows("import snapstore").stderr.splitlines()[-1].removeprefix("ImportError: ")
    assert message.startswith("snapstore does not run on Windows") and "WSL" in message
    start = "runpy.run_module('snapstore_cli', run_name='__main__')"
    for arguments, code in ((["status"], 6), (["hook", "run"], 0)):
        done = as_on_windows(start, *arguments)
        assert (done.returncode, done.stderr) == (code, f"error: {message}\n")
