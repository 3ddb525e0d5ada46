"""The manifests, against a real API server. There is no kubelet."""

import json

import pytest
import yaml

from lab import SERVER
from world import TOP, wait_until

PROGRAMS = TOP / "build/cluster/bin"
MANIFESTS = TOP / "deploy/kubernetes"
PLURALS = {"NetworkPolicy": "networkpolicies", "RuntimeClass": "runtimeclasses"}


def manifests():
    listed = yaml.safe_load((MANIFESTS / "kustomization.yaml").read_text())["resources"]
    paths = [MANIFESTS / name for name in listed] + sorted(MANIFESTS.glob("optional/*.yaml"))
    assert {*paths, MANIFESTS / "kustomization.yaml"} == set(MANIFESTS.rglob("*.yaml"))
    return [item for path in paths for item in yaml.safe_load_all(path.read_text())]


@pytest.fixture
def create(world, lab, servers):
    """Posts an object, and returns the status and the warnings."""
    def curl(path, *flags, **options):
        return world.execute(["curl", "-si", "--cacert", lab.authority.file, "-H",
                              "Authorization: Bearer test", *flags,
                              f"https://{SERVER}:6443{path}"], status=None, **options).stdout

    def post(item):
        version, kind, space = item["apiVersion"], item["kind"], item["metadata"].get("namespace")
        return curl(f"/{'apis' if '/' in version else 'api'}/{version}"
                    f"{f'/namespaces/{space}' if space else ''}"
                    f"/{PLURALS.get(kind, kind.lower() + 's')}?fieldValidation=Strict",
                    "-H", "Content-Type: application/json", "-d", "@-", input=json.dumps(item))

    store, pem = f"http://{SERVER}:2379", lab.authority.issue(SERVER)
    world.write({"tokens": "test,admin,1,system:masters\n"}, under=world.top)
    lab.start([PROGRAMS / "etcd", f"--data-dir={world.top}/etcd", f"--listen-client-urls={store}",
               f"--advertise-client-urls={store}", "--listen-peer-urls=http://127.0.0.1:2380"],
              2379)
    lab.start([PROGRAMS / "kube-apiserver", f"--etcd-servers={store}", f"--bind-address={SERVER}",
               f"--token-auth-file={world.top}/tokens", "--service-cluster-ip-range=192.0.2.128/25",
               f"--tls-cert-file={pem}", f"--tls-private-key-file={pem}",
               f"--service-account-key-file={pem}", f"--service-account-signing-key-file={pem}",
               "--service-account-issuer=https://issuer.test", "--v=0",
               "--disable-admission-plugins=ServiceAccount"], 6443)
    wait_until(lambda: " 200" in curl("/api/v1/namespaces/default/services/kubernetes")[:14],
               "the API server", 60)
    return post


def test_the_api_server_takes_every_manifest_and_admits_their_pods(create):
    items = manifests()
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": item["metadata"],
             "spec": item["spec"]["template"]["spec"]}
            for item in items if item["kind"] == "Deployment"]
    for item in items + pods:
        answer = create(item)
        assert answer.split()[1] == "201" and "\nwarning:" not in answer.lower(), answer
    pods[0]["spec"]["hostUser"] = False
    assert "unknown field" in create(pods[0])


def test_the_containers_flags_are_berm_s(world):
    known = world.berm("serve", "--help").stdout.split()
    words = [word for item in manifests() if item["kind"] == "Deployment"
             for word in item["spec"]["template"]["spec"]["containers"][0]["args"]]
    assert "--router" in words
    assert [word for word in words if word.startswith("--") and word not in known] == []
