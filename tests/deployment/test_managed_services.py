"""A deployment as a cloud has it: a managed Postgres, S3 by a role, and planners behind one name."""

import contextlib
import os
import ssl

import pytest
import trustme

from lakemill_catalog.postgres_url import connect_arguments
from lakemill_common import engine, role_keys
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.settings import SettingsError
from tests.deployment.rig.network import is_listening, name_server
from tests.deployment.rig.roles import Aws
from tests.deployment.rig.services import Deployment
from tests.support.waiting import wait_until

TABLE = "{{ config(materialized='table') }} "
PROVIDERS = "sslmode=require&channel_binding=require&connect_timeout=10&keepalives=1&keepalives_idle=30"
PLANNERS = {"planner": "127.0.0.1", "planner-2": "127.0.0.2"}


@pytest.fixture(scope="module")
def aws():
    return Aws()


@pytest.fixture(scope="module")
def cloud(site, aws):
    lake = site.new_database()
    site.psql(lake, f"alter database {lake.rpartition('/')[2]} set idle_in_transaction_session_timeout = '300ms'")
    with aws.serving() as s3, name_server(list(PLANNERS.values())) as dns:
        cloud = Deployment(
            site,
            LAKEMILL_DATABASE_URL=f"{site.new_database()}?{PROVIDERS}&sslrootcert={site.ca_file}",
            LAKEMILL_LAKE_URL=f"{lake}?{PROVIDERS}&options=-c%20jit%3Doff",
            LAKEMILL_LAKE_DATA="s3://lake/data",
            LAKEMILL_MAX_FAULTS="2",
            LAKEMILL_PLANNER_PROCESSES="1",
            LAKEMILL_SCRATCH_SIZE="1MB",
            **Aws.variables(s3.url),
        )
        with contextlib.closing(cloud):
            port = cloud.ports["planner-2"] = cloud.port("planner")
            cloud.add("runner")
            for name, host in PLANNERS.items():
                cloud.add(name, LAKEMILL_LISTEN=f"{host}:{port}")
            address = f"dns://{dns}/planner.pods.test.:{port}"
            cloud.add("catalog", LAKEMILL_PLANNER=address, LAKEMILL_PLANNER_TLS_NAME="localhost")
            cloud.wait_until_up()
            wait_until(lambda: is_listening(port, PLANNERS["planner-2"]))
            yield cloud


def test_a_step_outlasts_the_servers_limit_on_idle_transactions(cloud):
    mill = cloud.mill()
    mill.write({"slow.sql": TABLE + "select sleep_ms(900) is null as slept"})
    mill.build()
    assert (mill.last_run["attempt"], mill.query(f"from {mill.schema}.slow")) == (1, [(True,)])


@pytest.mark.parametrize("method", ["PUT", "GET"])
def test_a_roles_keys_that_expire_in_the_middle_of_a_step_cost_only_an_attempt(cloud, aws, method):
    mill = cloud.mill()
    mill.write({"a.sql": TABLE + "from range(10)", "b.sql": TABLE + "select sum(range) as total from {{ ref('a') }}"})
    aws.expire_at = method
    mill.build()
    assert (aws.expire_at, mill.last_run["attempt"]) == ("", 2)
    assert mill.query(f"from {mill.schema}.b") == [(45,)]


def test_a_roles_keys_are_renewed_between_transactions(monkeypatch, tmp_path):
    aws = Aws()
    with aws.serving() as s3:
        for name in [name for name in os.environ if name.startswith(("AWS_", "LAKEMILL_"))]:
            monkeypatch.delenv(name)
        own = {"HOME": str(tmp_path), "LAKEMILL_LAKE_URL": "postgresql://lake", "LAKEMILL_LAKE_DATA": "s3://lake/"}
        for name, value in (own | Aws.variables(s3.url)).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(role_keys, "_RENEW_SECONDS", 0)
        with engine.connect(settings := LakeSettings.from_env()) as connection:
            engine.confine(connection, settings)
            aws.expired = set(aws.keys)
            role_keys.RoleKeys(connection, settings).renew()
            connection.execute("copy (select 42) to 's3://lake/a.csv' (header false)")
    assert aws.objects == {"/lake/a.csv": b"42\n"}


def test_a_load_that_would_not_fit_the_scratch_volume_is_refused(cloud):
    mill = cloud.mill()
    mill.write({"large.csv": "id\n" + "1\n" * 300_000, "small.csv": "id\n" + "1\n" * 200_000})
    assert "scratch disk has room for 4" in mill.cli("load", "large.csv", "--table", f"{mill.schema}.t", exit=2).stderr
    for _ in range(2):
        mill.cli("load", "small.csv", "--table", f"{mill.schema}.t", "--replace")


def test_a_roles_token_is_hidden_where_s3_quotes_it():
    quoted = "<Token-0>canary+/=</Token-0> x-amz-security-token:canary\nhost"
    assert (
        LakeSettings("postgresql://lake", "/").redact(quoted) == "<Token-0>***</Token-0> x-amz-security-token:***\nhost"
    )


def test_every_planner_gets_calls(cloud):
    mill = cloud.mill()
    mill.write({"a.sql": "select 1 as id"})

    def all_were_called():
        mill.cli("plan")
        logs = ((cloud.home / f"{name}.log").read_text() for name in PLANNERS)
        # A plan makes two calls, so each planner may always get the same one of them.
        return all("/Plan" in log or "/Compare" in log for log in logs)

    wait_until(all_were_called)


def test_a_catalog_that_must_bind_its_channel_verifies_the_server(site, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "public.crt")
    with contextlib.closing(Deployment(site, SSL_CERT_FILE=str(tmp_path / "public.crt"))) as deployment:
        assert deployment.add("catalog", LAKEMILL_DATABASE_URL=f"{site.url('postgres')}?{PROVIDERS}").wait(60) == 2
        assert "cannot verify the server of LAKEMILL_DATABASE_URL" in deployment.logs()


def test_libpqs_parameters_are_put_in_asyncpgs_terms():
    url = "postgresql://u@h/d?connect_timeout=7&keepalives_idle=30&password=a+b%20c&sslrootcert=system"
    arguments = connect_arguments(url)
    assert arguments["timeout"] == 7
    assert "tcp_keepalives_idle=30&password=a%2Bb%20c" in arguments["dsn"]
    assert (ssl.get_default_verify_paths().cafile or "").replace("/", "%2F") + "&sslmode=verify-full" in arguments[
        "dsn"
    ]


@pytest.mark.parametrize("parameter", ["gssencmode=require", "require_auth=gss", "connect_timeout=soon"])
def test_a_parameter_that_cannot_be_honoured_is_refused_by_name(parameter):
    with pytest.raises(SettingsError, match=parameter.partition("=")[0]):
        connect_arguments(f"postgresql://u@h/d?{parameter}")
