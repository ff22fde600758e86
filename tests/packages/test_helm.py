import ssl

import pytest
import yaml

from tests.packages.support import (
    ROOT,
    TOOLS,
    make_secrets,
    run,
    variables_that_the_server_ignores,
    with_variables,
)
from tests.support.programs import Cli, Server
from tests.support.secured import get

pytestmark = pytest.mark.slow

CHART = ROOT / "deploy/helm/tensorkeep"
SECURED = ["tls.secret=certificate", f"adminTokenSha256={'ab' * 32}"]
CLUSTER = [
    "cluster.enabled=true",
    "cluster.catalog=postgresql://user@host/db",
    "cluster.catalogSecret=database",
    "cluster.store=s3://bucket/prefix",
]
KEYS = "cluster.s3.keysSecret=keys"
MONITORING = ["monitoring.enabled=true", "monitoring.tokenSecret=reader"]


def helm(*arguments, values, code=0):
    return run(TOOLS / "helm", *arguments, CHART, *(f"--set={each}" for each in values), code=code)


def render(*values):
    return {each["kind"]: each for each in yaml.safe_load_all(helm("template", values=values))}


def pod_of(workload):
    """Its spec, its one container, and that container's variables."""
    spec = workload["spec"]["template"]["spec"]
    [container] = spec["containers"]
    return spec, container, {each["name"]: each.get("value") for each in container["env"]}


@pytest.mark.parametrize(
    "values", [[], ["insecure=true"], SECURED + MONITORING, [*SECURED, *CLUSTER, KEYS]]
)
def test_the_chart_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", values=values)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ([], "set tls.secret"),
        (SECURED[:1], "set adminTokenSha256"),
        ([*SECURED, "cluster.enabled=true"], "set cluster.catalog"),
        (SECURED + CLUSTER, "set cluster.s3.keysSecret"),
        ([*SECURED, "monitoring.enabled=true"], "set monitoring.tokenSecret"),
    ],
)
def test_a_missing_value_is_named(values, complaint):
    assert complaint in helm("template", values=values, code=1)


def test_a_server_with_the_pods_variables_is_secured_and_answers_its_probes(tmp_path):
    secrets = make_secrets(tmp_path / "secrets")
    (secrets / "tls.crt").symlink_to("server.pem")
    (secrets / "tls.key").symlink_to("server.key")
    digest = (secrets / "admin.sha256").read_text().strip()
    rendered = render(SECURED[0], f"adminTokenSha256={digest}", "settings.capacity=5000000000")
    assert set(rendered) == {"Service", "StatefulSet"}
    _, container, variables = pod_of(rendered["StatefulSet"])
    assert variables["TENSORKEEP_SERVER_CAPACITY"] == "5000000000"
    assert not variables_that_the_server_ignores(variables)

    [mount] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == "tls"]
    here = {name: value.replace(mount, str(secrets)) for name, value in variables.items()}
    with Server(tmp_path / "store", "--http", "127.0.0.1:0", under=with_variables(here)) as server:
        context = ssl.create_default_context(cafile=secrets / "ca.pem")
        for kind in ("startup", "liveness", "readiness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            assert server.url.startswith(probe["scheme"].lower() + "://")
            assert get(server.url + probe["path"], context=context)[0] == 200
        Cli(server.address, tls_ca=secrets / "ca.pem").fails(7, "ls")
        Cli(server.address, tls_ca=secrets / "ca.pem", token_file=secrets / "admin.token")("ls")


def test_a_cluster_is_stateless_behind_a_headless_service():
    s3 = [
        "endpoint=https://s3:9000",
        "region=here",
        "addressing=path",
        "credentialsFileSecret=file",
    ]
    rendered = render(*SECURED, *CLUSTER, "cluster.replicas=5", *(f"cluster.s3.{s}" for s in s3))
    assert set(rendered) == {"Deployment", "PodDisruptionBudget", "Service"}
    deployment, service = rendered["Deployment"]["spec"], rendered["Service"]["spec"]
    assert (deployment["replicas"], service["clusterIP"]) == (5, "None")
    assert service["selector"] == deployment["template"]["metadata"]["labels"]

    spec, container, variables = pod_of(rendered["Deployment"])
    expected = {
        "TENSORKEEP_SERVER_CATALOG": "postgresql://user@host/db",
        "TENSORKEEP_SERVER_STORE": "s3://bucket/prefix",
        "TENSORKEEP_SERVER_S3_ENDPOINT": "https://s3:9000",
        "TENSORKEEP_SERVER_S3_REGION": "here",
        "TENSORKEEP_SERVER_S3_ADDRESSING": "path",
        "AWS_SHARED_CREDENTIALS_FILE": "/run/s3/credentials",
        "PGPASSWORD": None,
    }
    assert expected.items() <= variables.items()
    volumes = {each["name"]: each for each in spec["volumes"]}
    mounted = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
    assert "emptyDir" in mounted["/var/lib/tensorkeep"]
    assert mounted["/run/s3"]["secret"]["secretName"] == "file"


def test_monitoring_has_the_tested_rules_and_selects_the_service():
    rendered = render(*SECURED, *MONITORING, "monitoring.labels.release=prometheus")
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert rendered["PrometheusRule"]["spec"] == rules
    monitor, labels = rendered["ServiceMonitor"], rendered["Service"]["metadata"]["labels"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["spec"]["jobLabel"]] == "tensorkeep"
