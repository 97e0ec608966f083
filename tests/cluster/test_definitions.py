"""The files in cluster/, checked without starting anything."""

import os
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
FILES = ["Dockerfile", "aws.yaml", "local.sh", "rayjob.yaml"]


def cluster_file(name):
    return (CLUSTER / name).read_text()


def strict_schema(schema):
    """The schema with unknown fields forbidden, as under `kubectl apply --validate=strict`."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: strict_schema(field) for name, field in schema["properties"].items()}
        schema.setdefault("additionalProperties", schema.get("x-kubernetes-preserve-unknown-fields", False))
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = strict_schema(schema[key])
    return schema


def pods(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    return [group["template"]["spec"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


@pytest.fixture
def aws():
    """The file as `ray up` sees it, with Ray's defaults merged in."""
    return prepare_config(yaml.safe_load(cluster_file("aws.yaml")))


@pytest.fixture
def rayjob():
    return yaml.safe_load(cluster_file("rayjob.yaml"))


@pytest.fixture(scope="module")
def kuberay():
    path = os.environ.get("RAYMORPH_TEST_KUBERAY_CRD")
    if not path:
        pytest.skip("needs KubeRay's RayJob CRD: set RAYMORPH_TEST_KUBERAY_CRD to its ray.io_rayjobs.yaml")
    crd = yaml.load(Path(path).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = (version for version in crd["versions"] if version["name"] == "v1")
    schema = strict_schema(version["schema"]["openAPIV3Schema"])
    schema["properties"] |= {"apiVersion": {"enum": [f"{crd['group']}/v1"]}, "kind": {"enum": [crd["names"]["kind"]]}}
    return jsonschema.Draft4Validator(schema)


def test_aws_file_fits_rays_schema(aws):
    validate_config(aws)


def test_rays_schema_refuses_a_misspelt_field(aws):
    aws["auth_mod"] = aws.pop("auth_mode")
    with pytest.raises(jsonschema.ValidationError, match="auth_mod"):
        validate_config(aws)


def test_aws_node_configs_fit_ec2s_schema(aws):
    """Ray's schema lets anything through in node_config, which it hands to RunInstances."""
    from botocore.session import get_session
    from botocore.validate import validate_parameters

    request = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in aws["available_node_types"].values():
        config = dict(node["node_config"], MinCount=1, MaxCount=1)
        config["SubnetId"] = config.pop("SubnetIds")[0]  # Ray picks one of them for each launch
        validate_parameters(config, request)


def test_aws_head_is_on_demand_and_workers_are_spot_from_zero(aws):
    workers = aws["available_node_types"]
    head = workers.pop(aws["head_node_type"])
    assert "InstanceMarketOptions" not in head["node_config"]
    assert head["resources"]["CPU"] == 0
    assert workers
    for worker in workers.values():
        assert worker["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
        assert worker["min_workers"] == 0 < worker["max_workers"]


def test_aws_nodes_get_neither_rays_open_group_nor_its_broad_role(aws):
    for node in aws["available_node_types"].values():
        assert node["node_config"]["SecurityGroupIds"]
        assert node["node_config"]["IamInstanceProfile"]
        assert node["node_config"]["MetadataOptions"]["HttpTokens"] == "required"


def test_aws_cluster_is_private_and_needs_a_token(aws):
    assert aws["auth_mode"] == "token"
    assert aws["provider"]["use_internal_ips"]
    assert "--dashboard-host=127.0.0.1" in aws["head_start_ray_commands"][-1]


def test_aws_nodes_install_nothing(aws):
    assert aws["head_setup_commands"] == aws["worker_setup_commands"] == []


def test_rayjob_fits_kuberays_schema(rayjob, kuberay):
    assert [f"{error.json_path}: {error.message}" for error in kuberay.iter_errors(rayjob)] == []


def test_kuberays_schema_refuses_a_misspelt_field(rayjob, kuberay):
    container = pods(rayjob)[-1]["containers"][0]
    container["securityContex"] = container.pop("securityContext")
    assert any("securityContex" in error.message for error in kuberay.iter_errors(rayjob))


def test_rayjob_head_is_on_demand_and_workers_are_spot_gpus_from_zero(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    head, worker = pods(rayjob)
    (group,) = cluster["workerGroupSpecs"]
    assert list(head["nodeSelector"].values()) == ["ON_DEMAND"]
    assert cluster["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    assert list(worker["nodeSelector"].values()) == ["SPOT"]
    assert worker["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert cluster["enableInTreeAutoscaling"]
    assert group["replicas"] == group["minReplicas"] == 0 < group["maxReplicas"]


def test_rayjob_is_private_and_needs_a_token(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not re.search("enableIngress|headService|hostNetwork|hostPort", cluster_file("rayjob.yaml"))


def test_containers_do_not_run_as_root(rayjob):
    # Kubernetes can enforce runAsNonRoot only on a numeric user.
    assert int(re.findall(r"^USER (.+)", cluster_file("Dockerfile"), re.MULTILINE)[-1]) > 0
    for pod in pods(rayjob):
        for container in pod["containers"]:
            assert container["securityContext"]["runAsNonRoot"]
            assert not container["securityContext"]["allowPrivilegeEscalation"]


@pytest.mark.parametrize("name", FILES)
def test_no_file_holds_a_secret_opens_a_port_or_turns_authentication_off(name):
    text = cluster_file(name)
    assert not re.search(r"A[KS]IA[A-Z0-9]{16}|PRIVATE KEY|AWS_SECRET|[0-9a-f]{32}|RAY_AUTH_TOKEN(=|, *value)", text)
    assert not re.search(r"0\.0\.0\.0|::/0", text)
    assert set(re.findall(r"RAY_AUTH_MODE\W+(?:value\W+)?(\w+)", text)) <= {"token"}


def test_image_is_built_from_an_allow_list_that_holds_what_it_copies():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    copy_sources = re.findall(r"^COPY (.+) \S+$", cluster_file("Dockerfile"), re.MULTILINE)
    copied = {path for paths in copy_sources for path in paths.split()}
    assert rules[0] == "*"
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}


def test_ray_version_agrees_with_the_packages(rayjob):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (ray,) = (requirement for requirement in map(Requirement, dependencies) if requirement.name == "ray")
    (version,) = re.findall(r"^ARG RAY_VERSION=(.+)", cluster_file("Dockerfile"), re.MULTILINE)
    assert version in ray.specifier
    assert version == rayjob["spec"]["rayClusterSpec"]["rayVersion"]


def test_manual_explains_every_placeholder():
    manual = (ROOT / "docs/deployment.md").read_text()
    placeholders = set(re.findall(r"<[A-Z_]+>", cluster_file("aws.yaml") + cluster_file("rayjob.yaml"))) - {
        "<PLACEHOLDER>"
    }
    assert {name for name in placeholders if f"`{name}`" not in manual} == set()
