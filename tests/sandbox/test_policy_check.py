import pytest

from snapstore import SandboxOptions
from snapstore.sandbox.policy import hosts
from snapstore.sandbox.providers import bubblewrap_process
from support import needs
from support.files import read, write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"type": "workspace_readonly", "disableTmpWrite": True, "networkPolicy": {"allow": ["example.com"]}},
        {"additionalReadonlyPaths": ["~/ro", "../near"], "additionalReadwritePaths": ["~/rw"]},
    ],
    ids=["default", "strict", "paths"],
)
def test_the_check_passes_and_leaves_nothing(box, tmp_path, rules):
    write(tmp_path, {"home/ro/file": "", "home/rw/file": "", "near/file": ""})
    box.policy(**rules)
    before = read(tmp_path / "home"), read(box.host)
    checks = box.snap("policy", "check", "--json").json["checks"]
    assert {check["observed"] for check in checks} == {"allowed", "refused"}
    assert (read(tmp_path / "home"), read(box.host)) == before


def test_the_check_fails_where_nothing_is_isolated(box):
    result = box.snap("policy", "check", "--provider", "local", code=6)
    assert "FAILED  read the store" in result.out and list(read(box.host)) == ["file"]


def change_options(monkeypatch, change):
    run = bubblewrap_process.run

    def changed(bwrap, options, variables, capabilities, job, starter):
        return run(bwrap, change(options, job), variables, capabilities, job, starter)

    monkeypatch.setattr(bubblewrap_process, "run", changed)


def without(*words):
    return lambda options, _: [option for option in options if option not in words]


def showing(name):
    return lambda options, top: [*options[:-1], options[-1], "--bind", str(top / name), str(top / name)]


@pytest.mark.parametrize(
    ("weaken", "failed"),
    [
        (without("--unshare-net"), ["connect directly", "connect to an abstract Unix socket outside"]),
        (showing("host"), ["write the real project", "read the real project"]),
        (showing("store"), ["read the store", "write the store"]),
        (showing("home"), ["read your home", "change a mode in your home", "write your home"]),
        (lambda options, _: [*options, "--setenv", "SNAPSTORE_CANARY", "x"], ["see a variable of the host"]),
    ],
)
def test_the_check_fails_when_the_sandbox_is_weakened(
    project, host, config, tmp_path, monkeypatch, weaken, failed
):
    needs.bubblewrap()
    write(host, {"file": ""})
    change_options(monkeypatch, lambda options, job: options if job.paths.lent else weaken(options, tmp_path))
    checks = project.check_policy(SandboxOptions(network="block"))
    assert [check.action for check in checks if not check.ok] == failed


def with_the_original(options, job):
    return [*options, "--bind", job.paths.places.project, job.paths.places.project]


def with_writable_objects(options, job):
    return [*options, "--bind", *reversed(job.paths.borrowed_objects[0])]


@pytest.mark.parametrize(
    ("weaken", "failed"),
    [
        (
            with_the_original,
            [
                "change the original of a lent folder",
                "change the repository that was lent",
                "find a credential of the Git configuration",
            ],
        ),
        (with_writable_objects, ["change the borrowed Git objects"]),
    ],
)
def test_the_check_fails_when_lending_is_weakened(project, config, monkeypatch, weaken, failed):
    needs.bubblewrap()
    needs.program("git")
    change_options(monkeypatch, lambda options, job: weaken(options, job) if job.paths.lent else options)
    assert [check.action for check in project.check_policy() if not check.ok] == failed


@pytest.mark.parametrize(("answer", "failed"), [(None, "an unlisted"), ("denied", "a listed")])
def test_the_check_needs_both_a_refusal_and_a_success(project, config, monkeypatch, answer, failed):
    needs.bubblewrap()
    monkeypatch.setattr(
        "snapstore.sandbox.network.proxy.hosts",
        type("Lax", (), {**vars(hosts), "refusal": lambda *_: answer}),
    )
    checks = project.check_policy(SandboxOptions(allow_hosts=["example.com"]))
    assert [check.action for check in checks if not check.ok] == [
        f"connect to {failed} host through the proxy"
    ]
