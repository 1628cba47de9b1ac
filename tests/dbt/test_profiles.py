"""A profile is found where dbt finds it, and only its chosen target is sent and stored, without secrets."""

import pytest

from lakemill.profiles import without_secrets
from lakemill_cli.folder import read_source
from lakemill_cli.profile import add_profile

NAMED = "{{ config(materialized='table') }} select '{{ target.name }}' as name, '{{ var('m', {}).get('k') }}' as k"
PROFILES = """
base: &base {{type: duckdb, password: hunter2, settings: {{s3_secret_access_key: hunter2, threads: 2}}}}
other: {{outputs: {{elsewhere: {{type: postgres, host: private}}}}}}
p:
  target: "{target}"
  outputs:
    dev: {{<<: *base, schema: {schema}_dev}}
    live:
      <<: *base
      schema: {schema}_live
      secrets: [{{type: s3, secret: hunter2}}]
"""


def project(mill, target="dev", place="profiles.yml"):
    files = {"dbt_project.yml": f"name: {mill.name}\nprofile: p", "models/a.sql": NAMED}
    mill.write({"lakemill.yml": None, **files, place: PROFILES.format(target=target, schema=mill.schema)})


def test_a_target_is_kept_until_another_is_given_and_a_one_off_leaves_it(mill):
    project(mill, place="conf/profiles.yml")
    mill.env |= {"DBT_PROFILES_DIR": str(mill.dir / "conf")}
    assert "target: dev" in mill.cli("plan").stdout
    mill.cli("apply", "--target", "live")
    mill.build("--target", "dev", "--vars", "{m: {k: 'a: b'}}")
    assert "target: live" in mill.cli("build").stderr
    assert mill.query(f"from {mill.schema}_dev.a") == [("dev", "a: b")]
    assert mill.query(f"from {mill.schema}_live.a") == [("live", "None")]
    assert mill.json("plan", "--target", "")["target"] == "dev"
    assert "did you mean 'live'" in mill.cli("plan", "-t", "life", exit=2).stderr


def test_a_run_renders_a_deferred_model_with_the_stored_target(mill):
    project(mill, "{{ env_var('T') }}", place="conf/profiles.yml")
    asking = "{% if execute %}{{ run_query('select 7').columns[0][0] }}{% endif %}"
    mill.write({"models/a.sql": f"{NAMED}, {asking} as n"})
    mill.cli("apply", "--profiles-dir", "conf", env={"T": "live"})
    mill.cli("run", mill.name, "--wait")
    assert mill.query(f"from {mill.schema}_live.a") == [("live", "None", 7)]


def test_another_profile_can_be_named_and_a_run_renders_with_it(mill):
    project(mill)
    asking = "{% if execute %}{{ run_query('select 7').columns[0][0] }}{% endif %}"
    files = {"dbt_project.yml": f"name: {mill.name}\nprofile: other"}
    mill.write({**files, "models/a.sql": f"select '{{{{ target.profile_name }}}}' as profile, {asking} as n"})
    assert mill.json("plan", "-t", "live", env={"DBT_PROFILE": "p"})["target"] == "live"
    assert "no profile named 'q'" in mill.cli("plan", "--profile", "q", exit=2).stderr
    mill.cli("apply", "--profile", "p", env={"DBT_PROFILE": "q"})
    mill.cli("run", mill.name, "--wait")
    assert mill.query(f"from {mill.schema}_dev.a") == [("p", 7)]


def test_the_default_target_may_be_a_template(mill):
    project(mill, "{{ env_var('T') }}")
    assert "T is not set" in mill.cli("plan", exit=2).stderr
    assert [mill.json("apply", env={"T": name})["target"] for name in ("live", "dev")] == ["live", "dev"]


def test_a_template_that_reads_the_name_of_no_target_is_an_error(mill, tmp_path):
    project(mill, place="conf/profiles.yml")
    assert "models/a.sql:1: `target.name` needs" in mill.cli("plan", exit=2, env={"HOME": str(tmp_path)}).stderr
    assert "there is no" in mill.cli("plan", "--profiles-dir", mill.dir / "models", exit=2).stderr


def test_only_the_chosen_target_is_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for place, schema in ((".dbt", "home"), ("shop/ci", "nested")):
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / "profiles.yml").write_text(PROFILES.format(target="dev", schema=schema))
    (tmp_path / "shop/dbt_project.yml").write_text("profile: p")
    for target, expected in ((None, []), ("live", [b"home_live"])):
        sent = add_profile(read_source(tmp_path / "shop"), target=target).SerializeToString()
        assert [x for x in (b"home_live", b"home_dev", b"nested", b"hunter2", b"elsewhere") if x in sent] == expected


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("postgresql://me:p@ss@db:5432/x", "postgresql://me:hidden@db:5432/x"),
        ("postgresql://me@db:5432/x?password=pw&a=b", "postgresql://me@db:5432/x?password=hidden&a=b"),
        ("host=db password='a b' user=me", "host=db password=hidden user=me"),
        ("host=db password={{ env_var('PW', 'a') }} user=me", "host=db password=hidden user=me"),
        ("postgres://{{ env_var('U') }}:{{ env_var('P') }}@db/x", "postgres://{{ env_var('U') }}:hidden@db/x"),
        ("{{ env_var('PG', 'host=db password=pw') }}", "{{ env_var('PG', 'host=db password=hidden') }}"),
        ("md:db?motherduck_token=abc", "md:db?motherduck_token=hidden"),
    ],
)
def test_a_password_within_an_address_is_not_sent(written, sent):
    assert without_secrets({"path": written, "attach": [{"path": written}]}) == {
        "path": sent,
        "attach": [{"path": sent}],
    }
