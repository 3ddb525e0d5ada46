"""`watch`, in a real terminal."""

import re
import time

from world import PATIENCE, wait_until

SETTLED = 0.6


def test_it_shows_sandboxes_with_their_use_and_events_and_kills_one(world, screen):
    screen.type("berm watch", "nothing runs")
    lives = {name: world.live("--name", name) for name in ("first", "second")}
    lives["first"].do("sleep 600 & sleep 600 & /bin/echo \"$(printf 'a\\033[2Jb')\" >/dev/null")
    wait_until(lambda: re.search(r"first +running +\d+% +[\d.]+[KM] +3 +sh", screen.text()), "it")
    screen.wait("/bin/echo 'a\\")
    screen.wait("second")
    screen.press("p")
    screen.wait("paused")
    chosen = re.search(r"(\w+) +paused", screen.text())[1]
    screen.press("K")
    screen.wait(f"kill {chosen}?")
    screen.press("K")
    assert lives.pop(chosen).process.wait(PATIENCE) == 137
    screen.wait("exit status 137")
    screen.press("q")
    screen.prompt()
    assert lives.popitem()[1].do("echo alive") == "alive\n"
    screen.type("echo $((6 * 7))", "42")


def test_it_shows_an_approval_and_takes_each_answer(world, screen):
    screen.type("berm watch", "nothing runs")
    run = world.start("for n in one two three three; do /bin/echo $n || echo refused; done",
                      "--ask-command", "echo *")
    for word, key in (("one", "y"), ("two", "n"), ("three", "s")):
        asked, = world.waiting()
        screen.wait(f"{asked['id']}  {asked['sandbox']}  command /bin/echo {word}")
        time.sleep(SETTLED)
        screen.press(key)
        assert run.stdout.readline() == ("refused\n" if key == "n" else f"{word}\n")
    assert run.stdout.read() == "three\n"


def test_pasted_text_answers_nothing(world, screen):
    screen.type("berm watch", "nothing runs")
    world.start("/bin/echo x", "--ask-command", "echo *")
    screen.wait("APPROVAL 1 of 1")
    time.sleep(SETTLED)
    screen.tmux("set-buffer", "yes, always", ";", "paste-buffer")
    time.sleep(SETTLED)
    assert len(world.json("approvals")) == 1


def test_without_a_terminal_it_points_to_json(world):
    assert "--json" in world.berm("watch", status=1).stderr
    world.live("--name", "a")
    assert [(each["name"], each["processes"]) for each in world.json("watch")] == [("a", 1)]
