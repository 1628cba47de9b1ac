"""Exports to real Postgres and an S3 server, killed while their targets hold them at a known point."""

import asyncio
import contextlib
import json
import threading

import asyncpg
import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tests.faults.cluster import is_running, running_cluster
from tests.support.waiting import wait_until


class S3:
    """An S3 server that can hold one upload, either before it stores the object or before it answers."""

    def __init__(self):
        self.hold_at, self.is_held, self.release = "", threading.Event(), threading.Event()
        self._app = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        keys = {"aws_access_key_id": "key", "aws_secret_access_key": "hidden-key", "region_name": "us-east-1"}
        self.client = boto3.client("s3", endpoint_url=self.url, **keys)

    def __call__(self, request, respond):
        moment = self.hold_at if request["REQUEST_METHOD"] == "PUT" else ""
        if moment == "before the object is stored":
            self._hold()
            raise ConnectionError
        response = self._app(request, respond)
        if moment == "before S3 answers":
            self._hold()
        return response

    def _hold(self):
        self.hold_at = ""
        self.is_held.set()
        self.release.wait()

    def read(self, key):
        return self.client.get_object(Bucket="out", Key=key)["Body"].read().decode()


@pytest.fixture(scope="module")
def s3():
    s3 = S3()
    threading.Thread(target=s3.server.serve_forever, daemon=True).start()
    s3.client.create_bucket(Bucket="out")
    yield s3
    s3.server.shutdown()


@pytest.fixture(scope="module")
def cluster(s3, postgres, tmp_path_factory):
    """It is set up as a deployment, whose operator lists the targets."""
    folder, url = tmp_path_factory.mktemp("out"), postgres.new_database()
    keys = {"S3_ENDPOINT": s3.url, "S3_KEY_ID": "key", "S3_SECRET": "hidden-key"}
    with running_cluster(EXPORT_LOCATIONS=f"{folder},s3://out,{url}", **keys) as cluster:
        cluster.start("runner0")
        cluster.out, cluster.bi_url = folder, url
        yield cluster


@pytest.fixture
def mill(cluster):
    with contextlib.closing(cluster.mill()) as mill:
        cluster.wait_for_runners(mill, 1)
        yield mill


def test_a_failed_test_and_each_kill_leave_every_target_whole_and_the_run_completes_them(cluster, mill, s3):
    def write(n):
        targets = [f"{cluster.out}/n.csv", "s3://out/n.csv", {"to": cluster.bi_url, "table": "public.n"}]
        header = {"materialized": "table", "export": targets, "columns": {"n": {"tests": ["not_null"]}}}
        mill.write({"n.sql": f"-- @model: {json.dumps(header)}\nselect {n}::int as n from range(3)"})

    def exported():
        files = ((cluster.out / "n.csv").read_text(), s3.read("n.csv"))
        rows = "".join(f"{n}\n" for (n,) in loop.run(reader.fetch("select n from n")))
        return [*files, f"n\n{rows}"]

    def whole(*numbers):
        return ["n\n" + f"{n}\n" * 3 for n in numbers]

    def kill_runner():
        sessions = cluster.sessions("runner0")
        cluster.kill("runner0")
        wait_until(lambda: not any(map(is_running, sessions)))
        cluster.start("runner0")

    with asyncio.Runner() as loop:
        reader, holder = (loop.run(asyncpg.connect(cluster.bi_url)) for _ in range(2))
        write(1)
        mill.build()
        write("null")
        mill.build(exit=1)
        assert exported() == whole(1, 1, 1)

        for n, moment, kill, left in [
            (2, "before the object is stored", lambda: cluster.kill_sessions("runner0"), (2, 1, 1)),
            (3, "before S3 answers", kill_runner, (3, 3, 2)),
            (4, "in Postgres", lambda: cluster.kill_sessions("runner0"), (4, 4, 3)),
        ]:
            write(n)
            # This lock lets the old rows be deleted and the new ones inserted, and stops what comes after.
            loop.run(holder.execute("begin; select from pg_description where objoid = 'n'::regclass for update"))
            s3.hold_at, s3.is_held, s3.release = moment, threading.Event(), threading.Event()
            build = mill.process("build")
            wait_until(lambda: s3.is_held.is_set() or loop.run(reader.fetch("select from pg_locks where not granted")))
            assert exported() == whole(*left)
            kill()
            s3.release.set()
            loop.run(holder.execute("rollback"))
            assert build.wait(90) == 0, build.communicate()
            assert exported() == whole(n, n, n)
        reader.terminate()
        holder.terminate()
    assert [path.name for path in cluster.out.iterdir()] == ["n.csv"]


def test_a_query_that_fails_halfway_leaves_the_object_of_a_hook(mill, s3):
    s3.client.put_object(Bucket="out", Key="hook.csv", Body=b"good")
    hook = "copy (select if(range < 900000, range, error('no')) as n from range(1000000)) to 's3://out/hook.csv'"
    mill.write({"m.sql": f"{{{{ config(post_hook={json.dumps(hook)}) }}}} select 1 as n"})
    assert "stays due" in mill.build(exit=1)["m"]["error"]
    assert s3.read("hook.csv") == "good"
