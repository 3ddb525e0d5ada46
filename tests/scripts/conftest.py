import shutil
import subprocess
from pathlib import Path

import pytest

from world import TOP

ENGINES = TOP / "build/engines/bin"
PLAIN = '#include <stdio.h>\nint main(int n, char **words) { puts(words[n - 1]); return n; }\n'


@pytest.fixture(scope="session")
def modules(tmp_path_factory):
    """module.wasm, from module.c, and plain.wasm, which has no use for files."""
    made = tmp_path_factory.mktemp("modules")
    sources = {"module": Path(__file__).with_name("module.c").read_text(), "plain": PLAIN}
    for name, source in sources.items():
        subprocess.run(["clang", "--target=wasm32-wasi", "--sysroot=/usr", "-s", "-xc", "-", "-o",
                        made / f"{name}.wasm"], input=source, text=True, check=True)
    return made


@pytest.fixture
def world(world, modules):
    assert (ENGINES / "wasmer").exists(), "run tests/scripts/prepare"
    world.env["PATH"] = f"{ENGINES}:{world.env['PATH']}"
    shutil.copytree(modules, world.project, dirs_exist_ok=True)
    return world


@pytest.fixture(params=["wasmer", "node"])
def wasm(request, world):
    """Runs module.wasm with actions, each a string of words or a list of them."""
    world.env["BERM_WASM_RUNTIME"] = request.param

    def run(*actions, flags=(), **options):
        words = [word for action in actions
                 for word in (",", *(action.split() if isinstance(action, str) else action))]
        return world.berm("run", "--tier", "wasm", *flags, world.project / "module.wasm",
                          *words[1:], **options)
    run.runtime = request.param
    return run


@pytest.fixture(params=["qjs", "node"])
def js(request, world):
    world.env["BERM_JS_RUNTIME"] = request.param

    def run(source, *args, flags=(), **options):
        world.write({"script.js": source})
        return world.berm("run", "--tier", "js", *flags, "script.js", *args, **options)
    return run
