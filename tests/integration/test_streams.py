"""Pipes, exit statuses and signals."""

import os
import random
import signal
import subprocess

import pytest

from world import BERM, processes_with, wait_until


def test_binary_data_passes_unchanged(world):
    data = random.Random(1).randbytes(5_000_000)
    assert world.berm("run", "cat", input=data, text=False).stdout == data


def test_berms_words_stay_off_standard_output(world):
    result = world.run("echo out; echo err >&2; touch new")
    assert result.stdout == "out\n"
    assert result.stderr.startswith("err\nberm: ")
    assert world.run("touch new", "--quiet").stderr == ""


def test_both_streams_to_one_file_keep_their_order(world):
    lines = "for i in $(seq 200); do echo $i; echo $i >&2; done"
    assert world.host(f"$BERM run -- sh -c '{lines}' 2>&1") == world.host(f"({lines}) 2>&1")


@pytest.mark.parametrize("feed", ["cat list | (%s)", "(%s) < list"])
def test_input_that_is_not_read_is_left_for_the_next_reader(world, feed):
    world.write({"list": "a\nb\nc\n"})
    assert world.host(feed % "while read x; do $BERM run -- echo $x; done") == "a\nb\nc\n"
    assert world.host(feed % "$BERM run -- sh -c 'read x'; cat") == "b\nc\n"


def test_a_closed_pipe_ends_the_command(world):
    assert world.host("{ $BERM run yes || echo $? > ~/status; } | head -1; cat ~/status") == (
        "y\n141\n")


def test_output_that_cannot_be_written_is_a_failure(world):
    assert world.host("$BERM run echo x > /dev/full 2> ~/said || echo $?") == "1\n"
    assert "No space left" in (world.home / "said").read_text()


def test_input_that_breaks_off_is_a_failure_and_what_is_no_input_is_empty(world):
    assert world.host("exec 3< /proc/$$/mem; $BERM run cat <&3 2> ~/said || echo $?") == "1\n"
    assert "cannot read the command's input: Input/output" in (world.home / "said").read_text()
    assert world.host("$BERM run cat < docs 2>&1; $BERM run cat 0> ~/said 2>&1") == ""


def test_closed_descriptors_are_no_trouble(world):
    assert world.host("$BERM run -- sh -c 'echo x > file' <&- >&- 2>&-; echo $?") == "0\n"
    assert world.changes() == {"file": "added"}


@pytest.mark.parametrize("argv, status", [
    (["true"], 0), (["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -SEGV $$"], 139),
    (["no-such-program"], 127), (["./README.md"], 126), (["./docs"], 126),
])
def test_exit_status_is_truthful(world, argv, status):
    result = world.berm("run", "--", *argv, status=status)
    assert (argv[0] in result.stderr) == (status in (126, 127))


def test_arguments_arrive_as_they_are(world):
    words = ["", "a b", "$HOME", "--rm", "\n", "x" * 100_000]
    assert world.berm("run", "printf", "%s\\0", *words).stdout.split("\0")[:-1] == words


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_reach_the_command_so_that_it_can_clean_up(world, number):
    script = f"trap 'echo cleaned; exit 7' {number}; echo ready; sleep 60 & wait"
    with subprocess.Popen([BERM, "run", "sh", "-c", script], cwd=world.project, env=world.env,
                          stdout=subprocess.PIPE, text=True) as berm:
        assert berm.stdout.readline() == "ready\n"
        berm.send_signal(number)
        assert berm.stdout.read() == "cleaned\n"
    assert berm.returncode == 7


def test_a_signal_with_a_meaning_of_its_own_spares_the_children(world):
    script = """trap 'echo got; got=1' USR1; sleep 60 & echo ready
        until [ "$got" ]; do sleep 0.01; done; kill -KILL $!; wait $!; echo $?"""
    with subprocess.Popen([BERM, "run", "sh", "-c", script], cwd=world.project, env=world.env,
                          stdout=subprocess.PIPE, text=True) as berm:
        assert berm.stdout.readline() == "ready\n"
        berm.send_signal(signal.SIGUSR1)
        assert berm.stdout.read() == f"got\n{128 + signal.SIGKILL}\n"


def test_the_umask_and_nohup_carry_over(world):
    assert world.host("umask 027; nohup $BERM run sh -c 'kill -HUP $$; umask'") == "0027\n"


def test_no_orphan_outlives_the_run(world):
    mark = f"sleep 601.{os.getpid()}"
    world.run(f"(setsid {mark} &); nohup {mark} > /dev/null & sleep 0.2")
    assert not processes_with(mark, "sleep")
    wait_until(lambda: not processes_with(mark), "the supervisor to go")


def test_orphans_are_reaped(world):
    world.run("orphan=$(sleep 0.05 & echo $!); while [ -e /proc/$orphan ]; do sleep 0.01; done")
