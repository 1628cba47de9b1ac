"""What the chart renders."""

import re
import subprocess

import pytest

from tests.deployment.rig.chart import Release, helm
from tests.deployment.rig.services import BIN

VALUES = {
    "telemetry": {"endpoint": "http://collector:4317"},
    "prometheus": {"address": "http://prometheus:9090"},
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]},
    "catalog": {"env": [{"name": "LAKEMILL_LOG_LEVEL", "value": "debug"}], "nodeSelector": {"disk": "none"}},
    "runner": {"duckdb": {"spill": "5Gi", "threads": 3, "preserveInsertionOrder": True}},
    "pools": {
        "own": {"duckdb": {"spill": "7Gi", "threads": 0, "preserveInsertionOrder": False, "memoryFraction": 0.6}},
        "odd_size": {"duckdb": {"spill": ""}, "scratch": {"size": "25G"}},
        "large": {
            "sessions": 1,
            "allowPython": True,
            "duckdb": {"spill": ""},
            "scratch": {"size": "1Ti", "storageClass": "fast"},
            "autoscaling": {"enabled": True, "minReplicas": 0},
        },
    },
}


@pytest.fixture(scope="module")
def release():
    return Release(VALUES)


def test_the_chart_lints_and_its_manifests_are_valid(release, tmp_path):
    linted = helm("lint", "--strict", values=VALUES)
    assert linted.returncode == 0, linted.stdout
    (tmp_path / "all.yaml").write_text(release.text)
    command = [BIN / "kubernetes-validate", "--strict", "--quiet", tmp_path / "all.yaml"]
    [unchecked] = subprocess.check_output(command, text=True, stderr=subprocess.STDOUT).splitlines()
    assert "ScaledObject" in unchecked


def test_a_pools_spill_cap_is_its_own_else_the_shared_one_else_nine_tenths_of_its_volume(release):
    caps = {pool: release.env(f"runner-{pool}")["LAKEMILL_SPILL"] for pool in ("own", "default", "large", "odd-size")}
    assert caps == {"own": "7Gi", "default": "5Gi", "large": "921Gi", "odd-size": "20Gi"}


def test_a_pool_overrides_the_shared_settings_also_with_zero_or_false(release):
    names = [
        f"LAKEMILL_{name}" for name in ("THREADS", "PRESERVE_INSERTION_ORDER", "MEMORY_FRACTION", "PYTHON_PROFILES")
    ]
    got = {pool: [release.env(f"runner-{pool}").get(name) for name in names] for pool in ("own", "large")}
    assert got == {"own": [None, None, "0.6", None], "large": ["3", "true", "0.4", "large"]}


def test_an_operators_variable_replaces_the_charts(release):
    env = release.pod("catalog")["containers"][0]["env"]
    assert [each["value"] for each in env if each["name"] == "LAKEMILL_LOG_LEVEL"] == ["debug"]


def test_a_pool_that_scales_to_zero_leaves_its_size_to_keda_and_is_known_to_the_catalog(release):
    [scaler] = release.all("ScaledObject").values()
    assert (scaler["scaleTargetRef"]["name"], scaler["minReplicaCount"]) == ("lakemill-runner-large", 0)
    assert "replicas" not in release.all("Deployment")["runner-large"]
    assert release.env("catalog")["LAKEMILL_KNOWN_PROFILES"] == "default,large,odd_size,own"


def test_a_pool_starts_a_pod_when_its_demand_cannot_be_read(release):
    [scaler] = release.all("ScaledObject").values()
    settings = scaler["triggers"][0]["metadata"]
    assert (settings["ignoreNullValues"], scaler["fallback"]["replicas"]) == ("false", 1)
    depth = settings["query"].partition(" + ")[0]
    assert re.findall(r"(\w+)=~", depth) == ["job", "exported_job"]
    assert "vector" not in depth


def test_the_catalog_is_given_every_planners_address(release):
    assert release.env("catalog")["LAKEMILL_PLANNER"] == "lakemill-planner-pods:7400"
    assert release.all("Service")["planner-pods"]["clusterIP"] == "None"


def test_with_a_role_only_the_lakes_services_have_it_and_none_has_keys():
    release = Release({"lake": {"data": "s3://lake/data", "s3": {"serviceAccount": "lake"}}})
    accounts = {name: release.pod(name).get("serviceAccountName") for name in release.all("Deployment")}
    assert accounts == {"catalog": None, "gateway": None, "planner": "lake", "runner-default": "lake"}
    assert [name for name in release.env("planner") if "_S3_" in name] == ["LAKEMILL_S3_USE_ROLE"]
    reaching = [name for name, policy in release.all("NetworkPolicy").items() if "169.254.170.23" in str(policy)]
    assert reaching == ["planner", "runner"]


def test_every_pod_is_confined_budgeted_and_given_time_to_drain(release):
    assert not release.text.count("kind: Secret")
    assert release.all("PodDisruptionBudget").keys() == release.all("Deployment").keys()
    for name in release.all("Deployment"):
        pod = release.pod(name)
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert not pod["enableServiceLinks"]
        assert not pod["automountServiceAccountToken"]
        assert pod["terminationGracePeriodSeconds"] > int(release.env(name).get("LAKEMILL_DRAIN_TIME", "5s")[:-1]) + 10


def test_each_service_holds_only_the_credentials_that_it_needs(release):
    def keys(name):
        sources = (each.get("valueFrom", {}) for each in release.pod(name)["containers"][0]["env"])
        return {source["secretKeyRef"]["key"] for source in sources if "secretKeyRef" in source}

    assert keys("gateway") == set()
    assert keys("catalog") == {"service-token", "admin-token", "catalog-url"}
    assert keys("planner") == keys("runner-own") == {"service-token", "lake-url", "key-id", "secret", "session-token"}


def test_only_the_planner_and_the_pools_that_allow_spark_get_its_token():
    spark = {"url": "sc://spark:15002/;use_ssl=true", "secret": "spark"}
    release = Release({"spark": spark, "pools": {"cluster": {"allowSpark": True}}})
    given = {
        name: {key: value for key, value in release.env(name).items() if "SPARK" in key}
        for name in release.all("Deployment")
    }
    address = {"LAKEMILL_SPARK_URL": spark["url"]}
    allowed = address | {"LAKEMILL_SPARK_PROFILES": "cluster", "LAKEMILL_SPARK_TOKEN": None}
    assert given == {
        "catalog": {},
        "gateway": {},
        "runner-default": address,
        "planner": allowed,
        "runner-cluster": allowed,
    }


def test_the_network_policies_admit_just_the_calls_that_the_services_make(release):
    def callers(policy):
        peers = (peer for rule in policy["ingress"] for peer in rule["from"])
        return {
            caller
            for peer in peers
            for caller in (
                peer["podSelector"]["matchExpressions"][0]["values"] if "podSelector" in peer else ["client"]
            )
        }

    assert {name: callers(policy) for name, policy in release.all("NetworkPolicy").items()} == {
        "gateway": {"client"},
        "catalog": {"client", "gateway", "runner"},
        "planner": {"catalog"},
        "runner": {"catalog", "runner"},
    }


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"pools": {"large": {"scrach": {}}}}, "scrach"),
        ({"runner": {"allowSpark": True}}, "needs spark.url"),
        ({"pools": {"default": {"replicas": 0}}}, "must keep a pod"),
        ({"runner": {"duckdb": {"spill": "50Gi"}}}, "does not suit a scratch volume of 10Gi"),
    ],
)
def test_values_that_would_not_work_are_refused(values, complaint):
    assert complaint in helm("template", "lakemill", values=values).stderr
