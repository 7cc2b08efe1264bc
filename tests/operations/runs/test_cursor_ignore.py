from support.files import write
from support.processes import snap


def warnings(host, *flags):
    notices = snap("run", "--json", *flags, "--", "true", cwd=host).json.get("notices", [])
    return [notice["message"] for notice in notices if notice["kind"] != "not_isolated"]


def test_listed_files_that_a_run_can_read_are_named(host):
    write(host, {".cursorignore": "*.pem\n!public.pem\nvault/\n", "public.pem": "", "src/a.pem": ""})
    write(host, {"vault/a.pem": "", "vault/b": ""})
    assert warnings(host) == [
        ".cursorignore is not applied, so the run can read vault, src/a.pem; "
        "list in .snapignore what must stay out of runs and snapshots"
    ]
    write(host, {".snapignore": "*.pem\nvault/\n"})
    assert warnings(host) == []


def test_an_ignored_file_is_named_only_if_it_is_lent(host):
    write(host, {".cursorignore": "vault/\n", ".gitignore": "vault/\n.cursorignore\n", "vault/key": ""})
    assert warnings(host) == []
    assert "can read vault/key;" in warnings(host, "--with", "vault/key")[0]


def test_a_long_list_is_cut_short_and_an_unreadable_file_is_named(host):
    write(host, {".cursorignore": "?\n", **dict.fromkeys("abcd", "")})
    assert "can read a, b, c and more;" in warnings(host)[0]
    write(host, {".cursorignore": "?\n".encode("utf-16")})
    assert "the rules in .cursorignore do not work" in warnings(host)[0]
