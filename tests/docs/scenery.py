"""What the examples presuppose. The hosts that they name exist only in the lab."""

import io
import json
import os
import select
import shutil
import socket
import subprocess
import tarfile

from images.archives import MANIFEST, encode
from lab import SERVER
from world import wait_until

TOKEN = "a-dummy-token-4711"
MAKEFILE = "test:\n\ttest ! -e broken\ninstall:\n\techo > /usr/local/bin/app\n"


def script(text):
    return f"#!/bin/sh -e\n{text}\n"


def commit(world, files):
    world.write(files)
    world.host("git add -A && git commit -qm more")


def tar(files):
    """Compressed. Each file is executable."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content.encode()), 0o755
            archive.addfile(member, io.BytesIO(content.encode()))
    return packed.getvalue()


def hosts(servers, *names, routes=None, **options):
    """One web server under all these names."""
    servers.lab.records.update({name: [SERVER] for name in names})
    return servers.web(routes, names=names, **options)


def npm_registry(world, servers, name, files, **fields):
    """Makes a registry with this one package the user's."""
    address = "https://npm.test:4873"
    manifest = {"name": name, "version": "1.0.0", **fields}
    files = {"package.json": json.dumps(manifest), **files}
    hosts(servers, "npm.test", port=4873, routes={
        "/-/": {},
        "/package.tgz": tar({f"package/{path}": text for path, text in files.items()}),
        "/": {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {
            "1.0.0": {**manifest, "dist": {"tarball": f"{address}/package.tgz"}}}}})
    world.write({".npmrc": f"registry={address}/\ncafile={servers.lab.authority.file}\n"
                           "audit=false\nupdate-notifier=false\n"}, under=world.home)
    # berm does not cache what it has read from a file that has only just changed.
    os.utime(world.home / ".npmrc", (0, 0))


def npm_project(world, servers):
    npm_registry(world, servers, "tiny", {"index.js": ""})
    commit(world, {".gitignore": "node_modules/\n", "package.json": json.dumps(
        {"dependencies": {"tiny": "1"}})})


def quick_npm(reader):
    """The real one takes a second to start, so only one page's examples install with it."""
    reader.install(npm=f"""case $1 in
        install) mkdir -p node_modules/tiny
                 curl -fsS https://npm.test:4873/package.tgz | tar -xzC node_modules/tiny ;;
        run) exec sleep 600 ;;
        *) exec {shutil.which("npm")} "$@" ;;
        esac""")


def image_registry(world, servers, image):
    """On localhost:5000, without TLS. It has team/app:2."""
    blobs = {}
    manifest = encode(image.manifest(blobs))
    world.env["XDG_RUNTIME_DIR"] = str(world.top)
    servers.web({
        "/v2/team/app/manifests/2": lambda request: request.answer(manifest, Content_Type=MANIFEST),
        **{"/v2/team/app/" + name.replace("sha256/", "sha256:"): blob
           for name, blob in blobs.items()}}, 5000, "127.0.0.1", tls=False)


def github(reader, servers):
    """The API, and a gh that asks it for pull requests as the real one does."""
    reader.world.env["GH_TOKEN"] = TOKEN
    reader.install(gh='echo "gh has $GH_TOKEN"; curl -fsS -H "Authorization: token $GH_TOKEN" '
                      '--json \'{"query": "query { pullRequests }"}\' '
                      "https://api.github.com/graphql")
    return hosts(servers, "api.github.com", "api.anthropic.com")


def claude(reader):
    reader.world.env["ANTHROPIC_API_KEY"] = TOKEN
    reader.install(claude='echo "claude has $ANTHROPIC_API_KEY"; curl -fsS -d {} '
                          '-H "X-Api-Key: $ANTHROPIC_API_KEY" '
                          "https://api.anthropic.com/v1/messages")


def postgres(world, servers, source, address):
    """Offers a database with a table of users on port 5432 of an address in the lab."""
    def relay(client):
        with socket.create_connection(("127.0.0.1", source.cluster.port)) as server:
            other = {client: server, server: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    source.sql("CREATE TABLE users (id int PRIMARY KEY, email text);"
               "INSERT INTO users VALUES (7, 'ada@example.test'), (8, 'bo@example.test')")
    servers.tcp(relay, 5432, address)


def with_account(world):
    """ssh wants its user to have one."""
    world.write({"passwd": f"tester:x:{os.getuid()}:{os.getgid()}::{world.home}:/bin/sh\n"
                           "sshd:x:1:1::/:/bin/false\n"}, under=world.top)
    return ["bwrap", "--dev-bind", "/", "/", "--ro-bind", world.top / "passwd", "/etc/passwd"]


def git_over_ssh(world, lab, name):
    """The project's remote is a commit ahead, and takes the key in the user's ssh-agent."""
    ssh, named = world.home / ".ssh", with_account(world)
    lab.records[name] = [SERVER]
    world.env["SSH_AUTH_SOCK"] = f"{os.environ.get('TMPDIR', '/var/tmp')}/docs.{os.getpid()}"
    lab.started.append(subprocess.Popen(["ssh-agent", "-D", "-a", world.env["SSH_AUTH_SOCK"]],
                                        stdout=subprocess.DEVNULL))
    wait_until(lambda: os.path.exists(world.env["SSH_AUTH_SOCK"]), "ssh-agent")
    commit(world, {"pulled.txt": "new\n"})
    world.execute([*named, "sh", "-ec", f"""mkdir -m 700 {ssh}
        for key in id_ed25519 host; do ssh-keygen -qt ed25519 -N '' -f {ssh}/$key; done
        ssh-add -q {ssh}/id_ed25519; echo "{name} $(cat {ssh}/host.pub)" > {ssh}/known_hosts
        git clone -q --bare . ~/remote.git; git reset -q --hard HEAD~
        git remote add origin tester@{name}:$HOME/remote.git
        git config branch.main.remote origin; git config branch.main.merge refs/heads/main"""])
    lab.start([*named, "--die-with-parent", "/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h",
               ssh / "host", "-o", f"ListenAddress={SERVER}", "-o", "StrictModes=no", "-o",
               f"AuthorizedKeysFile={ssh}/id_ed25519.pub", "-o", "PidFile=none"], 22)
