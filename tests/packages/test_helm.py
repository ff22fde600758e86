import json
import shutil
import ssl

import pytest
import safetensors.torch
import torch
import yaml

from tests.packages.support import (
    ROOT,
    TOOLS,
    Sandbox,
    make_secrets,
    run,
    variables_that_the_server_ignores,
    with_variables,
)
from tests.support.programs import Cli, Listener, Server
from tests.support.secured import ADMIN, ADMIN_FLAGS, certify, get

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
GATEWAY = "gateway.enabled=true"
MUTUAL = ["tls.requireClientCertificates=true", "gateway.clientCertificateSecret=client"]
ROLE = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/store"}
ACCOUNT = ["serviceAccount.create=true", {"serviceAccount.annotations": ROLE}]
EXTRAS = {
    "extraEnv": [{"name": "AWS_CONFIG_FILE", "value": "/run/aws/config"}],
    "extraEnvFrom": [{"configMapRef": {"name": "proxy"}}],
    "extraVolumes": [{"name": "aws", "configMap": {"name": "aws"}}],
    "extraVolumeMounts": [{"name": "aws", "mountPath": "/run/aws"}],
    "sidecars": [{"name": "logs", "image": "shipper", "args": ["--to", "a: b"]}],
    "initContainers": [{"name": "keys", "image": "agent", "restartPolicy": "Always"}],
}


def helm(*arguments, values, code=0):
    """Each value is KEY=VALUE, or a dictionary of them."""
    flags = []
    for each in values:
        if isinstance(each, dict):
            flags += [f"--set-json={key}={json.dumps(value)}" for key, value in each.items()]
        else:
            flags.append(f"--set={each}")
    return run(TOOLS / "helm", *arguments, CHART, *flags, code=code)


def render(*values):
    return {each["kind"]: each for each in yaml.safe_load_all(helm("template", values=values))}


def pod_of(workload):
    """Its spec, its one container, and that container's variables."""
    spec = workload["spec"]["template"]["spec"]
    [container] = spec["containers"]
    return spec, container, {each["name"]: each.get("value") for each in container["env"]}


@pytest.mark.parametrize(
    "values",
    [
        [],
        ["insecure=true"],
        SECURED + MONITORING,
        [*SECURED, *CLUSTER, KEYS],
        [*SECURED, *CLUSTER, *ACCOUNT, EXTRAS],
        [*SECURED, *CLUSTER, *ACCOUNT, *MUTUAL, GATEWAY, EXTRAS],
    ],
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
        ([*SECURED, GATEWAY, "gateway.port=7471"], "set gateway.port"),
        ([*SECURED, GATEWAY, "gateway.port=web"], "set gateway.port"),
        ([*SECURED, GATEWAY, MUTUAL[0]], "set gateway.clientCertificateSecret"),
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


def variables_of(container):
    return {each["name"]: each["value"] for each in container["env"]}


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([], "release-name-tensorkeep.default.svc"),
        (["gateway.serverName=models.example.com", "gateway.port=8443"], "models.example.com"),
        (MUTUAL, "release-name-tensorkeep.default.svc"),
        (["insecure=true", "tls.secret=", "adminTokenSha256="], None),
    ],
    ids=["default", "named", "mutual", "insecure"],
)
def test_the_pods_gateway_serves_a_model_from_its_server(values, name, tmp_path, write):
    """The certificate has only `name`, and not loopback."""
    secured = [SECURED[0], f"adminTokenSha256={ADMIN_FLAGS[1]}"]
    rendered = render(*secured, GATEWAY, "gateway.cast=bf16", "gateway.byteOrder=little", *values)
    spec = rendered["StatefulSet"]["spec"]["template"]["spec"]
    server, gateway = spec["containers"]
    [port] = gateway["ports"]
    exposed = {"name": "gateway", "port": port["containerPort"], "targetPort": port["name"]}
    assert exposed in rendered["Service"]["spec"]["ports"]

    authority = certify(tmp_path / "keys", "authority")
    for mount in (each for each in gateway["volumeMounts"] if each["name"].endswith("tls")):
        folder = tmp_path / mount["mountPath"].removeprefix("/run/")
        certify(folder, "tls", authority, f"DNS:{name}").rename(folder / "tls.crt")
        shutil.copy(authority, folder / "ca.crt")
    aliases = {each["ip"]: each["hostnames"] for each in spec.get("hostAliases", [])}
    assert aliases == ({"127.0.0.1": [name]} if name else {})
    url = (f"https://{name}" if name else "http://127.0.0.1") + f":{exposed['port']}"
    trust = ["--cacert", authority]
    caller = certify(tmp_path / "keys", "caller", authority)
    flags = [*trust, "--cert", caller, "--key", caller.with_suffix(".key")]
    weight = torch.randn(64, 64)

    with Sandbox(tmp_path, variables_of(server), aliases.get("127.0.0.1", [])) as pod:
        admin = pod.inside(variables_of(gateway) | {"TENSORKEEP_TOKEN": ADMIN if name else ""})
        run(*admin, "tensorkeep", "push", write({"weight": weight}), "team/model")
        with Listener([*pod.inside(variables_of(gateway)), *gateway["command"], *gateway["args"]]):
            file = f"{url}/team/model/resolve/main/model.safetensors"
            status, body = pod.get(file, *flags, token=ADMIN if name else None)
            assert status == 200, body
            assert torch.equal(safetensors.torch.load(body)["weight"], weight.bfloat16())
            assert pod.get(file, *flags)[0] == (401 if name else 200)
            for probe in (gateway["startupProbe"], gateway["livenessProbe"]):
                if values == MUTUAL:
                    assert probe["tcpSocket"] == {"port": port["name"]}
                    assert pod.get(file, *trust, token=ADMIN) == (0, b"")
                else:
                    request = probe["httpGet"]
                    assert request["port"] == port["name"]
                    assert url.startswith(request["scheme"].lower() + "://")
                    assert pod.get(url + request["path"], *trust)[0] == 200


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (SECURED, "StatefulSet"),
        ([*SECURED, *CLUSTER, KEYS, "cluster.s3.credentialsFileSecret=file"], "Deployment"),
    ],
)
def test_the_gateway_is_confined_like_the_server_and_has_only_its_certificate(values, kind):
    plain = render(*values, EXTRAS)
    assert [port["name"] for port in plain["Service"]["spec"]["ports"]] == ["grpc", "http"]
    own = ["gateway.model=ema: a", "gateway.publicAuthority=true", "gateway.resources.limits.cpu=2"]
    spec = render(*values, EXTRAS, GATEWAY, *own)[kind]["spec"]["template"]["spec"]
    gateway = spec["containers"].pop(1)
    del spec["hostAliases"]
    spec["volumes"].remove({"name": "gateway-tmp", "emptyDir": {}})
    assert spec == plain[kind]["spec"]["template"]["spec"]

    server = spec["containers"][0]
    assert all(gateway[key] == server[key] for key in ("image", "securityContext"))
    assert [mount["name"] for mount in gateway["volumeMounts"]] == ["gateway-tmp", "tls"]
    assert not {"envFrom", "readinessProbe"} & set(gateway)
    assert variables_of(gateway) == {
        "TENSORKEEP_SERVER": "release-name-tensorkeep.default.svc:7470",
        "TENSORKEEP_TLS": "true",
        "TENSORKEEP_TRANSPORT": "grpc",
    }
    assert "--model=ema: a" in gateway["args"]
    assert gateway["resources"]["limits"] == {"cpu": 2}


@pytest.mark.parametrize(("given", "expected"), [(None, "gateway"), ("logs", "logs,gateway")])
def test_eks_is_told_to_keep_the_accounts_role_from_the_gateway(given, expected):
    key = "eks.amazonaws.com/skip-containers"
    annotations = {"podAnnotations": {key: given} if given else {}}
    deployment = render(*SECURED, *CLUSTER, *ACCOUNT, GATEWAY, annotations)["Deployment"]
    assert deployment["spec"]["template"]["metadata"]["annotations"] == {key: expected}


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


def test_a_cluster_with_a_service_account_needs_no_keys():
    rendered = render(*SECURED, *CLUSTER, *ACCOUNT)
    account = rendered["ServiceAccount"]["metadata"]
    spec, container, variables = pod_of(rendered["Deployment"])
    assert account["annotations"] == ROLE
    assert spec["serviceAccountName"] == account["name"] == "release-name-tensorkeep"
    assert spec["automountServiceAccountToken"] is False
    assert "envFrom" not in container
    assert not [name for name in variables if name.startswith("AWS_")]


@pytest.mark.parametrize("create", [False, True])
def test_a_named_service_account_is_created_only_on_request(create):
    account = {"name": "ours", "create": create, "automountToken": True}
    rendered = render(*SECURED, *CLUSTER, {"serviceAccount": account})
    spec, _, _ = pod_of(rendered["Deployment"])
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("ours", True)
    names = [each["metadata"]["name"] for kind, each in rendered.items() if "Account" in kind]
    assert names == (["ours"] if create else [])


@pytest.mark.parametrize("source", ["extraEnv", "extraEnvFrom"])
def test_a_cluster_may_take_its_keys_from_extra_variables(source):
    spec, _, _ = pod_of(render(*SECURED, *CLUSTER, {source: EXTRAS[source]})["Deployment"])
    assert "serviceAccountName" not in spec


@pytest.mark.parametrize(
    ("values", "kind"), [(SECURED, "StatefulSet"), ([*SECURED, *CLUSTER, KEYS], "Deployment")]
)
def test_variables_volumes_and_containers_are_added_to_the_charts_own(values, kind):
    plain, plain_server, _ = pod_of(render(*values)[kind])
    spec = render(*values, EXTRAS)[kind]["spec"]["template"]["spec"]
    server, *sidecars = spec["containers"]
    assert sidecars == EXTRAS["sidecars"]
    assert spec["initContainers"] == EXTRAS["initContainers"]
    assert spec["volumes"] == plain["volumes"] + EXTRAS["extraVolumes"]
    assert server["volumeMounts"] == plain_server["volumeMounts"] + EXTRAS["extraVolumeMounts"]
    assert server["env"] == plain_server["env"] + EXTRAS["extraEnv"]
    keys = [{"secretRef": {"name": "keys"}}] if KEYS in values else []
    assert server["envFrom"] == keys + EXTRAS["extraEnvFrom"]


def test_annotations_and_labels_are_strings_and_leave_the_selector_alone():
    labels = {"podLabels": {"team": "ml", "app.kubernetes.io/name": "other"}}
    rendered = render(*SECURED, "podAnnotations.inject=true", "service.annotations.ttl=60", labels)
    workload = rendered["StatefulSet"]["spec"]
    assert rendered["Service"]["metadata"]["annotations"] == {"ttl": "60"}
    assert workload["template"]["metadata"] == {
        "annotations": {"inject": "true"},
        "labels": workload["selector"]["matchLabels"] | {"team": "ml"},
    }


def test_monitoring_has_the_tested_rules_and_selects_the_service():
    rendered = render(*SECURED, *MONITORING, "monitoring.labels.release=prometheus")
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert rendered["PrometheusRule"]["spec"] == rules
    monitor, labels = rendered["ServiceMonitor"], rendered["Service"]["metadata"]["labels"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["spec"]["jobLabel"]] == "tensorkeep"
