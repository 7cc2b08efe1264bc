"""Types the commands of docs/cluster.md on three hosts, with a real S3 server on the first."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from snapstore_bench import s3_server
from snapstore_bench.ray_cluster import ADDRESS, Cluster
from support import manual, needs
from support.files import write
from support.processes import snap
from support.ray_hosts import Driver

pytestmark = pytest.mark.exhaustive

# SeaweedFS listens on the head's loopback, and the relay brings it to the cluster's network.
_SERVER = """if True:
    import pathlib, sys
    from snapstore_bench import s3_server
    with s3_server.seaweed(pathlib.Path("s3").absolute()) as port:
        relay = s3_server.Relay(("10.77.0.1", 9000), s3_server.Relayed)
        relay.upstream = port
        print("ready", flush=True)
        relay.serve_forever()
"""


def test_the_guide_starts_a_cluster_that_runs_tasks_through_a_bucket(host, tmp_path):
    needs.ray_hosts()
    needs.program("weed")
    start_head, join, run = manual.blocks(manual.TOP / "docs/cluster.md", "sh")
    write(host, {"plan.json": manual.blocks(manual.TOP / "docs/tasks.md", "json")[0]})
    search_path = f"{os.path.dirname(sys.executable)}:{manual.install_programs(tmp_path)}"
    keys = {**s3_server.variables_for(0), "AWS_ENDPOINT_URL": "http://10.77.0.1:9000"}

    def type_on(machine, script, **more):
        variables = {**os.environ, **keys, "PATH": search_path, "HOME": str(machine.home), **more}
        shell = ["env", "-u", "RAY_AUTH_TOKEN_PATH", "sh", "-ec", script.replace("10.0.0.1", "10.77.0.1")]
        with open(machine.home / "output", "w+") as output:
            done = subprocess.run(
                [*machine.prefix(host), *shell], env=variables, stdout=output, stderr=output
            )
        assert done.returncode == 0, (machine.home / "output").read_text()
        return (machine.home / "output").read_text()

    with Cluster(tmp_path / "cluster") as cluster:
        head, good, locked_out, stranger = (cluster.add(cpus=None) for _ in range(4))
        server = subprocess.Popen(
            [*head.prefix(tmp_path), sys.executable, "-c", _SERVER], stdout=subprocess.PIPE
        )
        assert server.stdout.readline() == b"ready\n"
        type_on(head, start_head)
        for node, more in ((good, {}), (locked_out, {"AWS_SECRET_ACCESS_KEY": "wrong"})):
            shutil.copytree(head.home / ".ray", node.home / ".ray")
            type_on(node, join, **more)
        shown = type_on(head, run)
        assert "1 node, provider bwrap" in shown and shown.count(" on host2") == 2
        assert "host3 (10.77.0.3) gets no tasks: it cannot use s3://snapstore/tasks" in shown

        def refusal(machine, **options):
            with closing(Driver(machine, host, "s3://snapstore/tasks")) as driver:
                error = json.loads(driver.run(code=6, env=keys, **options).raw)["error"]
            assert error["kind"] == "cluster_down"
            return error["message"]

        assert "token" in refusal(head).lower()
        shutil.copy(head.home / ".ray/auth_token", tmp_path / "cluster/token")
        assert ADDRESS in refusal(stranger)
        assert "is not Ray's head" in refusal(head, address="10.77.0.1:9000")
    server.communicate()
    snap("-C", "sandbox/shop", "apply", "--yes", cwd=host)
    assert (host / "sandbox/shop/README.md").read_text() == "pay.py\n"
