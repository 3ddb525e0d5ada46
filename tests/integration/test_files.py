"""Which files and variables a sandbox sees."""

import os
import shutil
from pathlib import Path

import pytest

from world import BERM, BUILD, snapshot, wait_until

TOOL = "#!/bin/sh\necho %s\n"


def with_path(world, *dirs):
    return {"PATH": ":".join([*(str(world.home / name) for name in dirs), world.env["PATH"]])}


def test_the_home_is_private_and_writable(world):
    world.write({".ssh/id_ed25519": "key", "other/notes": "notes"}, world.home)
    assert world.run("ls -A ~; echo x > ~/file; pwd").stdout.split() == [
        ".gitconfig", "project", str(world.project)]
    assert not (world.home / "file").exists()
    assert world.states() == {}


def test_the_rest_of_the_host_is_absent(world):
    world.write({"beside/file": ""}, world.top)
    world.run(f"for p in {world.top}/beside /root /run /var/log /srv; do test ! -e $p; done")


def test_it_starts_in_the_current_directory_of_the_whole_work_tree(world):
    result = world.run("pwd; cat ../README.md", cwd=world.project / "src")
    assert result.stdout == f"{world.project}/src\nA project.\n"


def test_a_workspace_may_have_any_name(world):
    odd = world.top / os.fsdecode(b"a,b:c\\ d%41\xff")
    world.write({"file": "old\n"}, odd)
    world.run("echo new > file", cwd=odd)
    world.berm("apply", cwd=odd)
    assert (odd / "file").read_text() == "new\n"


def test_home_and_root_need_to_be_named(world):
    assert "--workspace" in world.run("true", cwd=world.home, status=125).stderr
    assert "--workspace" in world.run("true", cwd="/", status=125).stderr
    world.write({".ssh/id_ed25519": "key", "notes": "old\n"}, world.home)
    world.run("test ! -e .ssh; test ! -e .local/state/berm; rm -rf .local; echo new > notes",
              "--workspace", world.home, "--name", "box", cwd=world.home)
    world.berm("apply", "box")
    assert (world.home / "notes").read_text() == "new\n"
    assert (world.state / "version").exists()


def test_read_and_write_grants(world):
    world.write({"data/in": "in\n", "out/old": ""}, world.home)
    world.run("cat ~/data/in > ~/out/new; ! touch ~/data/x", "--read", "~/data",
              "--write", "../out")
    assert (world.home / "out/new").read_text() == "in\n"
    assert "cannot be found" in world.run("true", "--read", "~/none", status=125).stderr


def test_reading_the_whole_host_still_keeps_credentials_and_state_out(world):
    world.write({".aws/credentials": "key", "notes": "notes\n"}, world.home)
    result = world.run(f"test -d /home; cat ~/notes; test ! -e ~/.aws; test ! -e {world.state}",
                       "--read", "/", "--read", "~")
    assert result.stdout == "notes\n"


@pytest.mark.parametrize("grant", ["--read", "--write"])
def test_berms_own_files_are_masked_under_a_grant(world, grant):
    world.write({".config/berm/policy.yaml": "version: 1\n", "notes": "notes\n"}, world.home)
    result = world.run("""cat ~/notes
        cat ~/.config/berm/policy.yaml ~/.local/state/berm/version || true
        echo 'nesting: true' > ~/.config/berm/policy.yaml || true
        for dir in .config .local project; do perl -e 'rename shift, shift' ~/$dir ~/moved; done
        """, grant, "~")
    assert result.stdout == "notes\n"
    assert (world.home / ".config/berm/policy.yaml").read_text() == "version: 1\n"
    assert not (world.home / "moved").exists()
    assert "belongs to berm" in world.run("true", grant, world.state, status=125).stderr


def test_a_write_grant_cannot_plant_a_policy(world):
    world.run("mkdir -p ~/.config/berm; echo 'nesting: true' > ~/.config/berm/policy.yaml",
              "--write", "~", status=2)
    assert not (world.home / ".config/berm/policy.yaml").exists()


def test_write_grants_that_would_undo_the_sandbox_are_refused(world):
    for path, why in ((".", "it is the workspace"), (".git/hooks", "repository's own data"),
                      (Path(BERM).parent, "which berm runs")):
        assert why in world.run("true", "--write", path, status=125).stderr


def test_a_link_in_the_repository_cannot_choose_a_writable_root(world):
    (world.home / "precious").mkdir()
    (world.project / "out").symlink_to(world.home / "precious")
    assert "leads through a link" in world.run("true", "--write", "out", status=125).stderr


def test_a_git_file_cannot_choose_what_is_shown(world):
    world.write({"download/.git": f"gitdir: {world.project}/.git\n"}, world.top)
    result = world.run(f"test ! -e {world.project}", cwd=world.top / "download")
    assert "does not point back" in result.stderr


def test_toolchains_work_and_their_credentials_stay_out(world):
    world.write({
        ".pyenv/shims/python9": '#!/bin/sh\nexec ~/.pyenv/libexec/pyenv\n',
        ".pyenv/libexec/pyenv": '#!/bin/sh\nexec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/p\n',
        ".pyenv/version": "9", ".pyenv/versions/9/bin/p": TOOL % "pyenv",
        ".pyenv/versions/9/pip.conf": "SECRET",
        ".nvm/versions/node/v9/lib/node_modules/npm/cli.js": TOOL % "nvm",
        ".nvm/versions/node/v9/etc/npmrc": "SECRET",
        ".nvm/versions/node/v9/bin/node9": TOOL % "node",
        ".cargo/bin/cargo9": '#!/bin/sh\nexec ~/.rustup/toolchains/stable/bin/cargo\n',
        ".rustup/toolchains/stable/bin/cargo": TOOL % "cargo",
        ".cargo/credentials.toml": "SECRET", ".cargo/config.toml": "SECRET",
        ".local/pipx/venvs/tool/bin/tool": '#!/bin/sh\ncat ~/.local/pipx/venvs/tool/lib/name\n',
        ".local/pipx/venvs/tool/lib/name": "pipx\n",
        ".local/share/app/lone": TOOL % "lone", ".local/share/app/token": "SECRET",
        ".local/bin/token.txt": "SECRET", ".local/bin/.env": "SECRET", "key": "SECRET",
    }, world.home)
    world.host("""ln -s ../lib/node_modules/npm/cli.js ~/.nvm/versions/node/v9/bin/npm9
                  cd ~/.local/bin; ln -s ../pipx/venvs/tool/bin/tool ../share/app/lone ~/key .""")
    env = with_path(world, ".pyenv/shims", ".nvm/versions/node/v9/bin", ".cargo/bin", ".local/bin")
    result = world.run("python9; npm9; cargo9; tool; lone; ! touch ~/.cargo/bin/x", env=env)
    assert result.stdout.split() == ["pyenv", "nvm", "cargo", "pipx", "lone"]
    assert world.run("grep -Rs SECRET ~ || true", env=env).stdout == ""


def test_the_home_itself_on_path_shows_nothing(world):
    world.write({"script": TOOL % "x"}, world.home)
    world.run("test ! -e ~/script", env=with_path(world, ""))


def test_git_identity_carries_over_from_linked_and_included_files(world):
    world.write({
        "dotfiles/gitconfig": '[user]\nname = "Linked \\"Q\\" Name"\nemail = home@example.test\n'
                              '[includeIf "gitdir:~/project/"]\npath = ~/dotfiles/work\n'
                              '[github]\ntoken = SECRET\n',
        "dotfiles/work": "[user]\nemail = work@example.test\n",
        ".config/git/ignore": "*.swp\n",
    }, world.home)
    world.host("ln -sf dotfiles/gitconfig ~/.gitconfig")
    result = world.run("""touch x.swp; git status --short; git commit -q --allow-empty -m x
                          git log -1 --format='%an <%ae>'; git config -l | grep SECRET || true""")
    assert result.stdout == 'Linked "Q" Name <work@example.test>\n'


def test_the_environment_is_an_allow_list(world):
    env = {"AWS_SECRET_ACCESS_KEY": "s", "LC_TOKEN": "s", "CI": "1", "APP_A": "a"}
    world.write({"policy.yaml": "env: {pass: [APP_*], set: {MODE: test}}"}, world.home)
    seen = world.berm("run", "--env", "CI", "--env", "X=a=b", "--policy", "../policy.yaml", "env",
                      env=env).stdout
    assert {line.split("=")[0] for line in seen.splitlines()} == {
        "PATH", "HOME", "USER", "LANG", "TERM", "PWD", "BERM_SANDBOX", "CI", "X", "APP_A", "MODE"}
    assert "X=a=b\n" in seen


def test_env_files_are_absent(world):
    world.write({".env": "A", ".env.production": "B", ".env.example": "C", "src/.env.local": "D"})
    result = world.run("ls -A | grep env; git status --short; cat src/.env.local; ! stat .env")
    assert result.stdout == ".env.example\n?? .env.example\n?? src/.env.local\nD"
    assert world.run("cat .env", "--read", ".env").stdout == "A"


def test_an_env_file_made_during_the_run_stays_out(world):
    live = world.live()
    world.write({".env": "SECRET"})
    live.do("test ! -e .env")


def test_a_python_environment_called_env_is_shown(world):
    world.write({".env/bin/activate": ""})
    world.run("test -e .env/bin/activate")


def test_hidden_files_are_never_deleted_or_overwritten(world):
    world.write({".env": "SECRET", "docs/deep/key.pem": "SECRET"})
    world.run("echo mine > .env; rm -rf docs", "--hide", "*.pem")
    assert "SECRET" not in world.berm("diff").stdout
    assert world.protected() == {".env"}
    assert "never applied" in world.berm("apply", "--protected", "--ignored").stderr
    assert (world.read(".env"), world.read("docs/deep/key.pem")) == ("SECRET", "SECRET")
    assert not world.exists("docs/guide.md")


def test_a_new_file_with_a_hidden_name_is_protected(world):
    world.run("echo mine > .env.local")
    world.berm("apply")
    assert not world.exists(".env.local")
    world.berm("apply", "--protected")
    assert world.read(".env.local") == "mine\n"


def test_a_tracked_env_file_is_shown_with_a_warning(world):
    world.write({".env.test": "public\n"})
    world.host("git add .env.test; git commit -qm env")
    result = world.run("cat .env.test; git status --short; echo more >> .env.test")
    assert result.stdout == "public\n" and ".env.test is not hidden" in result.stderr
    world.berm("apply")
    assert world.read(".env.test") == "public\nmore\n"


def test_hiding_a_tracked_file_leaves_no_phantom(world):
    result = world.run("test ! -e docs; git status --short; echo x >> README.md; git commit -qam x",
                       "--hide", "docs")
    assert result.stdout == "" and "history still shows" in result.stderr
    world.berm("apply")
    assert world.host("git status --short; git ls-files docs") == "docs/guide.md\n"


def test_hide_reaches_grants_links_and_relative_paths(world):
    world.write({"data/a.key": "", "data/b": ""}, world.home)
    world.write({"config/real": "SECRET", "src/sub/local": "SECRET"})
    (world.project / ".env").symlink_to("config/real")
    world.run("test ! -e ~/data/a.key; test -e ~/data/b; test ! -e ../config/real; "
              "test ! -e sub/local", "--read", "~/data", "--hide", "~/data/*.key",
              "--hide", "sub/local", cwd=world.project / "src")


def test_credentials_are_taken_out_of_git_and_npm_configuration(world):
    world.host("""git remote add origin https://me:SECRET@git.example.test/repo.git
        git remote add ssh ssh://git@git.example.test/repo.git
        git config http.https://git.example.test/.extraheader 'AUTHORIZATION: basic SECRET'
        git config url.https://SECRET@git.example.test/.insteadOf https://git.example.test/
        git config credential.helper '!echo password=SECRET'""")
    world.write({".npmrc": "save-exact=true\r\n//r.example.test/:_authToken = SECRET\r\n"
                           "//s.example.test/:_authToken=${TOKEN}\r\n"})
    before = snapshot(world.project, skip=())
    result = world.run("""grep -rs SECRET . || true; cat .npmrc; git remote get-url ssh
                          git config remote.origin.url; git config a.b c; echo x=1 >> .npmrc""")
    assert result.stdout.split() == [
        "save-exact=true", "//s.example.test/:_authToken=${TOKEN}",
        "ssh://git@git.example.test/repo.git", "https://git.example.test/repo.git"]
    assert "SECRET" not in world.berm("diff").stdout
    world.berm("apply", "--protected")
    assert snapshot(world.project, skip=()) == before


def test_more_configuration_than_can_be_checked_stops_the_launch(world):
    with open(world.project / ".git/config", "a") as config:
        config.writelines(f"[include]\npath = {n}\n" for n in range(10_000))
    assert "more than 10000 configuration files" in world.run("true", status=125).stderr


def test_a_sandbox_does_not_see_another(world):
    first = world.live()
    first.do("echo one > file; echo one > ~/file; echo one > /tmp/file")
    world.run("test ! -e file; test ! -e ~/file; test ! -e /tmp/file")


def test_host_programs_do_not_come_from_a_path_that_a_sandbox_wrote(world):
    trap = f"#!/bin/sh\ntouch {world.top}/ran\n"
    world.write({"bin/git": trap, "bin/my-editor": trap})
    env = {"PATH": f"{world.project}/bin:.:{world.env['PATH']}"}
    world.berm("run", shutil.which("git"), "commit", "-q", "--allow-empty", "-m", "x", env=env)
    world.berm("open", "--", "my-editor", env=env, status=1)
    world.berm("apply", env=env)
    assert not (world.top / "ran").exists()


def test_a_write_grant_in_the_workspace_cannot_hold_the_policy(world):
    world.write({"out/own.yaml": "filesystem: {write: [out]}"})
    assert "runs or obeys" in world.run("true", "--policy", "out/own.yaml", status=125).stderr


def test_a_link_planted_under_an_earlier_write_grant_is_not_followed(world):
    world.write({"out/keep": "", "private/file": ""}, world.home)
    world.run("ln -s ~/private ~/out/data", "--write", "~/out")
    assert "leads through a link" in world.run("true", "--read", "~/out/data", status=125).stderr


@pytest.mark.parametrize("grant", ["--read", "--write"])
def test_credentials_stay_out_when_linked_or_beside_a_granted_file(world, grant):
    world.write({".ssh/id": "SECRET", ".ssh/known_hosts": "hosts", "dot/aws/key": "SECRET",
                 "out/sub/key.pem": "SECRET"}, world.home)
    (world.home / ".aws").symlink_to("dot/aws")
    flags = (grant, "~", "--read", "~/.ssh/known_hosts", "--hide", "*.pem")
    world.run("perl -e 'rename shift, shift' ~/out/sub ~/out/moved", *flags)
    assert not (world.home / "out/moved").exists()
    assert world.run("grep -Rs SECRET ~ || cat ~/.ssh/known_hosts", *flags).stdout == "hosts"


@pytest.mark.parametrize("secret, barred, grant", [
    (".local/share/keyrings/key", ".local/share", "~"), ("dot/aws/key", "dot", "~"),
    ("project/sub/in/.npmrc", "project/sub/in", "sub"), (".config/berm/key", ".config", "~"),
    (".cargo/credentials", ".cargo", "~/.cargo")])
def test_one_run_cannot_put_a_secret_out_of_berms_sight_for_the_next(world, secret, barred, grant):
    world.write({secret: "_authToken=SECRET"}, world.home)
    (world.home / ".aws").symlink_to("dot/aws")
    world.env["XDG_CONFIG_HOME"] = str(world.home / "elsewhere")
    world.run(f"chmod 0 ~/{barred}", "--write", grant)
    result = world.run(f"chmod 700 ~/{barred} || true; cat ~/{secret}", "--write", grant,
                       status=125 if grant == f"~/{barred}" else 1)
    world.host(f"chmod 700 ~/{barred}")
    assert result.stdout == ""


def test_one_run_cannot_move_a_credential_out_of_berms_sight_for_the_next(world):
    world.write({"sub/in/.npmrc": "_authToken=SECRET"})
    world.run("perl -e 'rename shift, shift' sub/in sub/node_modules", "--write", "sub")
    assert world.run("grep -rs SECRET . || true").stdout == ""


@pytest.mark.parametrize("files, mode", [(0, "0"), (0, "300"), (450, "0")])
def test_a_barred_credential_stays_out_of_a_later_run_without_the_grant(world, files, mode):
    world.write({"sub/in/a/.npmrc": "_authToken=SECRET", **{f"many/{n}": "" for n in range(files)}})
    world.run(f"chmod {mode} sub/in", "--write", "sub")
    result = world.run("chmod 700 sub/in || true; cat sub/in/a/.npmrc || true")
    world.host("chmod 700 sub/in")
    assert "SECRET" not in result.stdout and world.states() == {}


def test_a_barred_secret_stays_out_of_a_read_grant(world):
    """A nested user namespace's root passes over modes."""
    world.write({".local/share/keyrings/key": "SECRET"}, world.home)
    world.host("chmod 0 ~/.local/share")
    result = world.run("unshare -r cat ~/.local/share/keyrings/key || true", "--read", "~",
                       "--nesting")
    world.host("chmod 700 ~/.local/share")
    assert result.stdout == ""


@pytest.mark.parametrize("granted, flags", [
    (".ssh/known_hosts", []), ("out/known_hosts", ["--hide", "*.key"]),
    ("out", ["--hide", "*.key"])])
def test_a_directory_that_can_be_neither_searched_nor_hidden_stops_the_launch(world, granted,
                                                                              flags):
    barred = granted.partition("/")[0]
    world.write({f"{barred}/id.key": "SECRET", f"{barred}/known_hosts": ""}, world.home)
    world.host(f"chmod 300 ~/{barred}")
    result = world.run(f"cat ~/{barred}/id.key", "--read", "~", "--read", f"~/{granted}", *flags,
                       status=None)
    world.host(f"chmod 700 ~/{barred}")
    assert (result.stdout, result.returncode) == ("", 125) and "its mode" in result.stderr


def test_a_credential_is_not_forgotten_while_its_directory_is_barred(world):
    world.write({"sub/in/.npmrc": "_authToken=SECRET", **{f"many/{n}": "" for n in range(450)}})
    world.run("true", "--rm")
    survey, = world.state.glob("surveys/" + 16 * "?")
    world.host("chmod 0 sub/in; touch new.db")
    live = world.live("--rm")
    wait_until(lambda: "new.db" in survey.read_text(), "the survey to be renewed")
    live.end()
    world.host("chmod 700 sub/in")
    assert "SECRET" not in world.run("cat sub/in/.npmrc").stdout


def test_the_usual_state_directory_is_masked_while_another_is_in_use(world):
    world.run("true")
    world.run(f"test ! -e {world.state}/version", "--read", "~",
              env={"BERM_HOME": str(world.top / "other")})


def test_secrets_that_the_host_writes_during_a_run_stay_out(world):
    live = world.live("--hide", "late.pem")
    world.host("echo _auth=SECRET | tee .env.local .npmrc late.pem; "
               "git remote add origin https://SECRET@git.example.test/x")
    assert live.do("grep -rs SECRET . || true") == ""


def test_hide_takes_plain_paths_too(world):
    world.write({"app/[id]/key": "SECRET", "real/key": "SECRET"})
    (world.project / "link").symlink_to("real")
    assert world.run("grep -Rs SECRET . || true", "--hide", "app/[id]/key",
                     "--hide", "link/key").stdout == ""
    assert "has its own" in world.run("true", "--hide", "/proc/cpuinfo", status=125).stderr


def test_credentials_are_taken_out_of_nested_and_included_configuration(world):
    world.write({"pkg/.npmrc": "_authToken=SECRET\n",
                 ".git/more": "[http]\nextraHeader = SECRET\n"})
    world.host("""git config include.path more; git config http.proxy me:SECRET@proxy.test:80
        git init -q lib; git -C lib remote add origin https://SECRET@git.example.test/x""")
    assert world.run("grep -rs SECRET . || true").stdout == ""


def test_a_script_brings_its_interpreter_and_not_its_project(world):
    world.write({".local/bin/tool": f"#!{world.home}/env/bin/python\n", "other/.git/HEAD": "",
                 "other/bin/linked": TOOL % "linked", "other/share/key": "SECRET"}, world.home)
    world.host("mkdir -p ~/env/bin; cp /bin/echo ~/env/bin/python; "
               "ln -s ~/other/bin/linked ~/.local/bin")
    result = world.run("tool; linked; grep -Rs SECRET ~ || true",
                       env=with_path(world, ".local/bin"))
    assert result.stdout.split() == [f"{world.home}/.local/bin/tool", "linked"]


@pytest.mark.parametrize("mode", ["0", "300", "600"])
@pytest.mark.parametrize("pattern", ["~/out/**/*.key", "~/out/sub/*.key"])
def test_a_directory_that_cannot_be_searched_for_a_pattern_is_hidden(world, mode, pattern):
    world.write({"out/sub/a.key": "SECRET"}, world.home)
    flags = ["--write", "~/out", "--hide", pattern]
    world.host(f"chmod {mode} ~/out/sub")
    result = world.run("chmod 700 ~/out/sub || true; cat ~/out/sub/a.key || echo hidden", *flags)
    world.host("chmod 700 ~/out/sub")
    assert result.stdout == "hidden\n"


def test_a_refused_write_grant_leaves_no_mark(world):
    world.run("true", "--write", "/", status=125)
    world.run("true", "--write", "~", "--write", BUILD, status=125)
    (world.home / "link").symlink_to(world.project / "docs")
    world.run("true", "--read", "~/link")


def test_git_works_in_a_nested_repository_under_a_write_grant(world):
    world.host("git init -q sub")
    world.run("git -C sub config a.b c", "--write", "sub")
    assert world.host("git -C sub config a.b") == "c\n"


def test_a_grant_holds_below_a_directory_on_the_path(world):
    world.write({"bin/a/granted/file": "shown", "bin/a/other": "kept out"}, under=world.home)
    result = world.run("cat ~/bin/a/granted/file; ls ~/bin/a", "--read", "~/bin/a/granted",
                       env={"PATH": f"{world.home}/bin:{world.env['PATH']}"})
    assert result.stdout == "showngranted\n"
