"""The built-in image @host, and the ids of its tenants."""

import os
import pwd
import socket
from pathlib import Path

import pytest


def has_subordinate_ids():
    try:
        return f"\n{pwd.getpwuid(os.getuid()).pw_name}:" in "\n" + Path("/etc/subuid").read_text()
    except (KeyError, OSError):
        return False


def inside(world, name, script):
    return world.berm("exec", name, "--", "bash", "-lec", script).stdout


def test_it_has_the_hosts_programs_and_nothing_else_of_the_host(world):
    world.write({".env": "TOKEN=abcdefghijklmnop\n"})
    world.create("box", "--image", "@host")
    seen = inside(world, "box", """
        id -un; id -u; pwd; echo $HOME; sudo id -un; uname -n
        python3 -c 'import ssl; print(1)'; node -p 2; git status --short; awk 'BEGIN { print 3 }'
        ls -A /home /opt; cut -d: -f1 /etc/passwd; git config user.email || echo anonymous""")
    assert seen.split() == ["user", "1000", "/home/user", "/home/user", "root", "sandbox", "1", "2",
                            "3", "/home:", "user", "/opt:", "root", "user", "nobody", "anonymous"]
    inside(world, "box", f"""
        for path in .env {world.home} /etc/machine-id /etc/ssh /etc/apt/sources.list; do
            test ! -e $path
        done
        if grep -w {socket.gethostname()} /etc/hosts || sudo touch /usr/bin/x; then exit 1; fi
        python3 -m pip install --no-index --quiet pip
        sudo touch /etc/a /root/a /opt/a /srv/a /usr/local/bin/a
        sudo su -c true; mkdir /usr/local/lib/node_modules; touch /usr/local/bin/b
        touch /code/a /tmp/a; echo new >new.txt; python3 -c 'import os; os.rename("docs", "book")'
        """)
    world.berm("snapshot", "box", "one")
    world.berm("image", "save", "box", "one", "mine")
    assert world.berm("run", "--rm", "--image", "mine", "--", "ls", "/code/a", "/opt/a",
                      "/home/user/README.md").stdout.count("\n") == 3
    world.berm("apply", "box")
    assert (world.project / "new.txt").read_text() == "new\n"
    assert (world.project / "book/guide.md").exists()


@pytest.mark.skipif(not has_subordinate_ids(), reason="needs subordinate ids")
def test_tenants_have_ids_of_their_own(world):
    owners = {os.getuid()}
    for name, tenant in ("one", "1"), ("two", "10000"):
        world.create(name, "--image", "@host", "--tenant", tenant)
        assert inside(world, name, f"""
            mkdir -m 700 {name}; echo user >{name}/user; chmod 600 {name}/user; touch {name}.user
            echo {name} >>docs/guide.md; git -c user.name=a -c user.email=a@b commit -qam a
            sudo touch {name}.root /etc/a; id -u; stat -c %u {name}.user {name}.root
            touch /etc/b 2>/dev/null || echo refused""").split() == ["1000", "1000", "0", "refused"]
        layer = world.state / "sandboxes" / name / "layer-0/workspace"
        owners |= {(layer / f"{name}.{who}").stat().st_uid for who in ("user", "root")}
    assert len(owners) == 5
    if world.tier == "process":
        assert "not permitted" in world.berm("exec", "one", "--", "sudo", "python3", "-c",
                                             "import os; os.setuid(65533)", status=1).stderr
    world.berm("snapshot", "one", "saved")
    world.berm("image", "save", "one", "saved", "ones")
    assert "--tenant 2: ones" in world.berm("create", "x", "--image", "ones", "--tenant", "2",
                                            status=None).stderr
    world.berm("fork", "one", "twin")
    assert inside(world, "twin", "echo 2 >>one/user; touch docs/b; stat -c %u one.root") == "0\n"
    world.berm("stop", "one")
    assert inside(world, "one", "cat one/user; touch again") == "user\n"
    assert "+user" in world.berm("diff", "one").stdout
    world.berm("apply", "one")
    assert (world.project / "one/user").stat().st_uid == os.getuid()
    world.berm("discard", "one", "two", "twin")
    assert not list((world.state / "sandboxes").iterdir())


def test_a_tenant_that_cannot_be_is_refused(world):
    for flags, complaint in ((("--image", "@host", "--tenant", "10001"), "--tenant 10001: "),
                             (("--image", "@host", "--tenant", "x"), "--tenant x: "),
                             (("--tenant", "1"), "needs --image @host")):
        assert complaint in world.berm("create", "box", *flags, status=None).stderr


def test_a_tenant_keeps_an_empty_workspace_through_snapshots(world):
    (world.top / "empty").mkdir()
    world.env["KEY"] = "abcdefghijkl"
    world.create("box", "--image", "@host", "--tenant", "7", "--workspace", world.top / "empty",
                 "--secret", "KEY@api.example.test")
    # In gVisor, only its maker can open a pipe anew.
    anew = "" if world.tier == "gvisor" else ">/dev/stdout"
    assert inside(world, "box", f"head -c 5 $SSL_CERT_FILE {anew}") == "-----"
    assert inside(world, "box", "mkdir d; echo 1 >d/a; id -u") == "1000\n"
    world.berm("snapshot", "box", "one")
    world.berm("fork", "box", "twin", "--at", "one")
    assert inside(world, "twin", "echo 2 >>d/a; mv d e; touch b; cat e/a") == "1\n2\n"
    world.berm("apply", "box")
    assert inside(world, "box", "echo 3 >>d/a; touch d/b; cat d/a") == "1\n3\n"
