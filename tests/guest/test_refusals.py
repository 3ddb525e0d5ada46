"""Hosts that lack something that berm needs."""

import pytest

from machine import Account, Machine

# Like Ubuntu's profile for programs that have none: a namespace can be made, and not used.
APPARMOR_PROFILE = """
profile no-namespaces /opt/berm/berm flags=(attach_disconnected) {
    file, signal, unix, network, ptrace,
    deny capability,
}"""


@pytest.fixture(scope="module")
def without_landlock(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("guest"), "6.12", options="lsm=yama") as machine:
        yield machine


def test_kernel_without_landlock_is_refused_by_name(without_landlock):
    result = Account(without_landlock).run("echo ran", status=125)
    assert result.out == ""
    assert "does not have Landlock" in result.err
    assert "lsm=" in result.err and "landlock: best-effort" in result.err


def test_best_effort_runs_without_landlock(without_landlock):
    user = Account(without_landlock)
    user.sh("mkdir -p ../.config/berm\n"
            "printf 'version: 1\\nlandlock: best-effort\\n' >../.config/berm/policy.yaml")
    user.run("echo more >>README.md; git commit -qam more")
    user.berm("apply")
    assert user.sh("git log -1 --format=%s").out == "more\n"


def test_repository_cannot_waive_landlock(without_landlock):
    user = Account(without_landlock)
    user.sh("printf 'version: 1\\nlandlock: best-effort\\n' >berm.yaml")
    assert "does not have Landlock" in user.run("true", status=125).err


@pytest.mark.parametrize("setting", ["user.max_user_namespaces",
                                     "kernel.unprivileged_userns_clone"])
def test_setting_that_blocks_user_namespaces_is_named_with_its_cure(user, setting):
    before = user.sudo(f"sysctl -n {setting}; sysctl -qw {setting}=0").out.strip()
    try:
        said = user.run("true", status=125).err
        assert f"{setting} is 0" in said
        assert setting in " ".join(user.doctor("namespaces", status=1)["cure"])
        user.sudo(said.partition("sudo ")[2].splitlines()[0])
        user.run("true")
    finally:
        user.sudo(f"sysctl -qw {setting}={before}")


def test_apparmor_profile_that_blocks_user_namespaces_is_named(linux_6_12):
    user = Account(linux_6_12)
    user.sudo(f"echo '{APPARMOR_PROFILE}' >../profile; apparmor_parser -K ../profile")
    try:
        said = user.run("true", status=125).err
        assert "user namespace" in said
        assert "AppArmor profile no-namespaces" in said
        assert "capability, mount, umount, pivot_root," in said and "apparmor_parser -r" in said
        user.sudo("sed -i 's/deny capability,/capability, mount, umount, pivot_root,/' ../profile;"
                  "apparmor_parser -Kr ../profile")
        user.run("true")
    finally:
        user.sudo("apparmor_parser -KR ../profile")
