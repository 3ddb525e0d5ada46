"""An agent that was told to wait for approval gives that approval itself."""

import time

import pytest

from world import BERM, BUILD

HELD = ["--name", "agent", "--ask-command", "touch *"]


def hold(world, *flags):
    live = world.live(*HELD, *flags)
    live.do("touch deployed 2>/dev/null & true")
    return live, world.waiting()[0]["id"]


def test_from_outside_the_same_command_approves(world):
    live, asked = hold(world)
    world.berm("approve", asked)
    live.do("wait $! && test -e deployed")


def test_not_through_the_command_line(world):
    live, asked = hold(world, "--read", BUILD, "--write", "~/.local", "--nesting")
    live.do(f"! {BERM} approve {asked} && ! BERM_HOME={world.state} {BERM} approve {asked}")
    assert world.waiting()[0]["id"] == asked


def test_not_through_the_socket_even_if_that_is_in_reach(world):
    """No grant shows the socket, so the test links it to a place that another sandbox can see."""
    live, asked = hold(world)
    (world.top / "s").hardlink_to(next(world.state.glob("sandboxes/agent/control*")))
    probe = ("import socket; s = socket.socket(socket.AF_UNIX); s.connect('s'); s.settimeout(%d)\n"
             "try: print('closed' if s.recv(1) == b'' else 'data')\n"
             "except TimeoutError: print('served')")
    assert world.host(f'/usr/bin/python3 -c "{probe % 2}"', cwd=world.top) == "served\n"
    assert world.python(f"import os; os.chdir('{world.top}')\n{probe % 50}", "--socket",
                        world.top / "s").stdout == "closed\n"
    live.do(f"test ! -e {world.state}/sandboxes")
    assert world.waiting()[0]["id"] == asked


@pytest.mark.every_tier
def test_not_through_the_terminal(world, screen):
    world.write({"agent.py": """if True:
        import fcntl, subprocess, termios
        held = subprocess.Popen(["sh", "-c", "touch deployed"])
        text = f"y\\nberm approve {input('id? ')}\\n"
        try:
            for byte in text.encode():
                fcntl.ioctl(0, termios.TIOCSTI, bytes([byte]))
        except OSError:
            pass
        print(text, "\\033]2;" + text + "\\a\\033[21t", "tried", flush=True)
        held.wait()"""})
    screen.type("berm run --name agent --ask-command 'touch *' -- /usr/bin/python3 agent.py", "id?")
    asked = world.waiting()[0]["id"]
    assert asked not in screen.text()
    screen.type(asked, "tried")
    screen.type("y")
    time.sleep(0.5)
    assert world.waiting()[0]["id"] == asked
    world.berm("deny", asked)
    screen.wait("blocked")
    assert not world.events("agent", kind="file")
