"""The Compose file, the image and the StatefulSet, as far as they go without a container engine."""

import json
import re
import shlex
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from streamapp.settings.load import load
from streamapp.settings.plans import load_plans
from streamapp.stack.cache import from_conda_forge
from streamapp.stack.processes import Command
from tests.support.site import ROOT

PASSWORD = "p@ss/w#rd: 100%"

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
IMAGE = dict(line.split(" ", 1) for line in DOCKERFILE.splitlines() if line[:1].isupper())
"""The last instruction of each kind."""
IMAGE_VARIABLES = dict(pair.split("=", 1) for pair in shlex.split(IMAGE["ENV"]))


def worker_settings(file, variables):
    settings = load(file, environ=IMAGE_VARIABLES | variables, warn=pytest.fail)
    assert [plan.name for plan in load_plans(settings)] == ["telegrams", "alarms"]
    assert (settings.monitoring.host, settings.monitoring.port) == ("0.0.0.0", int(IMAGE["EXPOSE"]))
    for section in (settings.postgres, settings.rabbitmq, settings.console.users["admin"]):
        assert section.password.get_secret_value() == PASSWORD
    return settings


@pytest.fixture(scope="module")
def services():
    compose = from_conda_forge("docker-compose 5.*") / "bin/docker-compose"
    passwords = {f"{it}_PASSWORD": PASSWORD for it in ("POSTGRES", "RABBITMQ", "CONSOLE")}
    arguments = ["--file", "docker-compose.yml", "--profile", "monitoring", "config"]
    output = Command([compose, *arguments, "--format", "json"], ROOT, passwords).run()
    return json.loads(output)["services"]


def test_the_image_runs_a_worker_as_an_ordinary_user():
    assert int(IMAGE["USER"].split(":")[0]) > 0
    assert json.loads(IMAGE["ENTRYPOINT"]) + json.loads(IMAGE["CMD"]) == ["streamapp", "worker"]
    assert IMAGE["VOLUME"] == IMAGE_VARIABLES["STREAMAPP_WORKER__DATA_DIR"]


def test_the_build_context_has_what_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {*packages, project["project"]["readme"], "pyproject.toml", "constraints.txt"}
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)) == needed


def test_every_service_is_pinned_checked_persistent_and_on_loopback(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert service["healthcheck"]["test"], name
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}, name
        assert any(it["type"] == "volume" for it in service["volumes"]), name
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or Path(volume["source"]).exists(), name
    optional = {name for name, service in services.items() if "profiles" in service}
    assert optional == {"prometheus", "grafana"}


def test_the_compose_workers_settings_lead_to_its_servers(services):
    worker = services["worker"]
    mounts = {volume["target"]: volume["source"] for volume in worker["volumes"]}
    file = Path(mounts[IMAGE_VARIABLES["STREAMAPP_CONFIG"]])
    settings = worker_settings(file, worker["environment"])

    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert set(settings.kafka.brokers) <= {urlsplit(it).netloc for it in listeners}
    urls = {}
    for name in ("postgres", "nats", "rabbitmq"):
        url = urls[name] = urlsplit(getattr(settings, name).url.get_secret_value())
        assert (url.hostname, url.port) == (name, services[name]["ports"][0]["target"])
    assert services["postgres"]["environment"] == {
        "POSTGRES_DB": urls["postgres"].path[1:],
        "POSTGRES_USER": urls["postgres"].username,
        "POSTGRES_PASSWORD": PASSWORD,
    }
    assert services["rabbitmq"]["environment"] == {
        "RABBITMQ_DEFAULT_USER": urls["rabbitmq"].username,
        "RABBITMQ_DEFAULT_PASS": PASSWORD,
    }

    assert str(settings.worker.data_dir) in mounts
    assert float(worker["stop_grace_period"].removesuffix("s")) > settings.worker.shutdown_timeout
    (port,) = worker["ports"]
    first, last = map(int, port["published"].split("-"))
    assert last - first + 1 >= settings.kafka.partitions
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())[
        "scrape_configs"
    ]
    (discovery,) = job["dns_sd_configs"]
    assert discovery["names"] == ["worker"]
    assert discovery["port"] == port["target"] == settings.monitoring.port


def test_the_statefulsets_settings_agree_with_its_pods(tmp_path):
    documents = list(yaml.safe_load_all((ROOT / "deploy/kubernetes/streamapp.yaml").read_text()))
    kinds = {document["kind"]: document for document in documents}
    stateful = kinds["StatefulSet"]["spec"]
    pod = stateful["template"]["spec"]
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}

    # Lay the files out under tmp_path as the kubelet would under the root.
    files = {}
    for volume in pod["volumes"]:
        if "configMap" in volume:
            assert volume["configMap"]["name"] == kinds["ConfigMap"]["metadata"]["name"]
            content = kinds["ConfigMap"]["data"]
        else:
            content = {it["path"]: PASSWORD for it in volume.get("secret", {}).get("items", ())}
        files |= {f"{mounts[volume['name']]}/{name}": text for name, text in content.items()}
    for name, text in files.items():
        (path := Path(f"{tmp_path}{name}")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace('_file = "', f'_file = "{tmp_path}'))
    variables = {it["name"]: it["value"] for it in container.get("env", ())}
    settings = worker_settings(Path(f"{tmp_path}{IMAGE_VARIABLES['STREAMAPP_CONFIG']}"), variables)

    (claim,) = stateful["volumeClaimTemplates"]
    assert mounts[claim["metadata"]["name"]] == str(settings.worker.data_dir)
    assert pod["securityContext"]["fsGroup"] == int(IMAGE["USER"].split(":")[1])
    assert pod["terminationGracePeriodSeconds"] > settings.worker.shutdown_timeout
    assert stateful["replicas"] <= settings.kafka.partitions
    assert stateful["podManagementPolicy"] == "Parallel"
    assert container["ports"] == [{"name": "http", "containerPort": settings.monitoring.port}]
    for probe, path in [("startup", "/livez"), ("liveness", "/livez"), ("readiness", "/readyz")]:
        assert container[f"{probe}Probe"]["httpGet"] == {"path": path, "port": "http"}
    assert container["readinessProbe"]["timeoutSeconds"] > settings.monitoring.health_timeout
    services = {it["metadata"]["name"]: it["spec"] for it in documents if it["kind"] == "Service"}
    assert services[stateful["serviceName"]]["clusterIP"] == "None"
    for service in services.values():
        assert service["publishNotReadyAddresses"]
        assert service["selector"] == stateful["template"]["metadata"]["labels"]
