"""Programs that need a terminal."""

import os
from contextlib import suppress
from pathlib import Path

from world import processes_with, wait_until


def state_of(mark):
    states = set()
    for pid in processes_with(mark):
        with suppress(FileNotFoundError, ProcessLookupError):
            if " (sleep) " in (status := Path(f"/proc/{pid}/stat").read_text()):
                states.add(status.rsplit(") ", 1)[1][0])
    return states


def test_vim_edits_a_file(world, screen):
    screen.type("berm run -- vim.tiny README.md", "A project.")
    screen.press("o", "From vim.", "Escape")
    screen.type(":wq", "changed 1 file")
    assert "+From vim.\n" in world.berm("diff").stdout


def test_resizing_reaches_the_command(screen):
    screen.type("berm run -- sh -c 'trap \"stty size\" WINCH; stty size; "
                "while :; do sleep 0.05; done'", "40 100")
    screen.tmux("resize-window", "-x", "90", "-y", "30")
    screen.wait("30 90")


def test_ctrl_c_lets_the_command_clean_up(screen):
    screen.type("berm run -- sh -c 'trap \"echo CLEAN$((1+1)); exit 9\" INT; "
                "sh -c \"echo UP$((1+1)); exec sleep 600\"'; echo status=$?", "UP2")
    screen.press("C-c")
    screen.wait("status=9")
    assert "CLEAN2" in screen.text()


def test_ctrl_z_stops_everything_and_fg_resumes(screen):
    mark = f"sleep 602.{os.getpid()}"
    screen.type(f"berm run -- sh -c 'setsid {mark} & read x; echo got-$x'")
    wait_until(lambda: state_of(mark) == {"S"}, "the sleeper")
    screen.press("C-z")
    screen.wait("Stopped")
    wait_until(lambda: state_of(mark) == {"T"}, "the sleeper to stop")
    screen.type("fg")
    wait_until(lambda: state_of(mark) == {"S"}, "the sleeper to go on")
    screen.type("back", "got-back")


def test_the_time_limit_holds_while_suspended(screen):
    mark = f"sleep 603.{os.getpid()}"
    screen.type(f"berm run --time 6s -- {mark}")
    wait_until(lambda: state_of(mark) == {"S"}, "the sleeper")
    screen.press("C-z")
    wait_until(lambda: not state_of(mark), "the sleeper to be killed")
    screen.type("fg; echo status=$?", "status=124")


def test_job_control_works_in_a_shell_inside(screen):
    screen.type("berm run --env 'PS1=box> ' -- bash --norc")
    screen.prompt("box>")
    screen.type("sh -c 'echo UP$((1+1)); exec sleep 60'", "UP2")
    screen.press("C-z")
    screen.wait("Stopped")
    screen.type("bg; jobs; echo in-$BERM_SANDBOX-$((1+1))", "Running")
    assert "no job control" not in screen.text() and "in--2" not in screen.text()


def test_a_background_job_stops_when_it_wants_the_keyboard(screen):
    screen.type("berm run -- sh -c 'echo UP$((1+1)); read x; echo got-$x' &", "UP2")
    wait_until(lambda: screen.type("jobs") or "Stopped" in screen.text(), "the job to stop")
    screen.clear()
    screen.type("fg", "berm run")
    screen.type("late", "got-late")


def test_a_pager_after_it_keeps_the_keyboard(screen):
    screen.type("berm run -- sh -c 'seq 1000; sleep 2' | less", "\n39\n")
    screen.press("Space")
    screen.wait("\n70\n")


def test_a_prompt_in_a_pipeline_gets_the_keyboard(screen):
    screen.type("berm run -- sh -c 'echo UP$((1+1)); read x; echo got-$x' | cat", "UP2")
    screen.type("typed", "got-typed")


def test_the_terminal_is_restored_and_is_not_the_sandboxs(screen):
    screen.type("a=$(stty -g); berm run -- sh -c 'stty raw -echo; ls /dev/pts; kill -9 $$'; "
                "[ $a = $(stty -g) ] && echo SAME$((1+1))", "SAME2")
    assert "0  ptmx" in screen.text()


def test_it_cannot_type_into_the_users_terminal(world, screen):
    world.write({"type.py": "import fcntl, termios\nfor c in b'touch ~/typed\\n':\n"
                            "    fcntl.ioctl(0, termios.TIOCSTI, bytes([c]))\n"})
    screen.type("berm run -- /usr/bin/python3 type.py", "not permitted")
    screen.prompt()
    assert not (world.home / "typed").exists()


def test_diff_on_a_terminal_shows_escapes_as_text(world, screen):
    world.run(r"printf 'a\033[2J\033]0;owned\007b\rc\n' > evil; touch $(printf 'x\033[31m')")
    screen.type("berm diff", r"+a\x1b[2J\x1b]0;owned\x07b\x0dc")
    assert "owned" not in screen.tmux("display-message", "-p", "#{pane_title}")
    assert "\x1b[32m" in screen.tmux("capture-pane", "-p", "-e")
    screen.prompt()
    screen.type("clear; NO_COLOR=1 berm diff; echo END$((1+1))", "END2")
    assert "\x1b[" not in screen.tmux("capture-pane", "-p", "-e")


def test_ctrl_c_also_stops_the_script_that_runs_berm(screen):
    screen.type("bash -c 'berm run -- sh -c \"echo UP$((1+1)); exec sleep 60\"; echo ON$((1+1))'",
                "UP2")
    screen.press("C-c")
    screen.prompt()
    screen.type("echo status=$?", "status=130")
    assert "ON2" not in screen.text()
