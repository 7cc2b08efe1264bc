"""`apply --allow-links`, and what an apply says about dependencies."""

import os

from hypothesis import given
from hypothesis import strategies as st

from support.files import Link, read, scratch, write
from support.processes import snap


def test_a_moved_folder_brings_its_link_along_on_request(host):
    write(host, {"web/lib": Link("../shared"), "web/app": "", "shared/x": "", "keep": ""})
    before = read(host)
    assert "--allow-links" in snap("run", "--yes", "--", "mv", "web", "frontend", cwd=host, code=4).err
    snap("apply", "--yes", "--allow-links", cwd=host)
    assert read(host) == {
        "frontend/lib": Link("../shared"),
        "frontend/app": b"",
        "shared/x": b"",
        "keep": b"",
    }
    for _ in range(2):
        snap("undo", "--yes", cwd=host)
    assert read(host) == before


def test_links_that_lead_out_or_to_guarded_paths_stay_behind(project, host):
    write(host, {"file": "", "mine": Link("/etc")})
    run = project.copy_in()
    unsafe = {"absolute": str(host), "up": "../x", "sub/up": "../../x", "through": "mine/passwd"}
    unsafe |= {"twice": "self/..", "hooks": ".git/hooks", ".claude": "sub", ".github": "sub", "loop": "loop"}
    write(
        run.workspace,
        {name: Link(target) for name, target in (unsafe | {"self": ".", "sub/ok": "../file"}).items()},
    )
    run.stop()
    outcome = run.apply(allow_links=True)
    assert [item.path for item in outcome.applied] == ["self", "sub/ok"]
    assert {item.path for item in outcome.skipped} == unsafe.keys()


links = st.dictionaries(
    st.sampled_from(["a", "b", "d/a", "d/b"]),
    st.lists(st.sampled_from(["..", ".", "a", "b", "d"]), min_size=1, max_size=3).map("/".join).map(Link),
)


@given(links, links)
def test_no_delivered_link_leads_out_of_the_project(users, runs):
    with scratch() as (top, store):
        host = write(top / "host", {"d/file": ""})
        run = store.project(host).copy_in()
        write(run.workspace, runs)
        write(host, users)
        run.stop()
        for item in run.apply(allow_links=True, on_conflict="skip").applied:
            assert os.path.commonpath([os.path.realpath(host / item.path), host.resolve()]) == str(
                host.resolve()
            )


def test_an_apply_that_changes_a_manifest_says_so_in_one_line(host):
    write(host, {"package.json": "{}", "app.js": ""})
    said = snap("run", "--yes", "--", "sh", "-c", "echo >> package.json; touch yarn.lock", cwd=host).err
    assert said.count("dependencies may need installing") == 1
    assert "installing" not in snap("run", "--yes", "--", "sh", "-c", "echo >> app.js", cwd=host).err
