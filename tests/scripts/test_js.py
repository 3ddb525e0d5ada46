"""The js tier, which is the same on both of its engines."""

import pytest


def test_a_script_has_arguments_streams_and_a_status(world, js):
    result = js("""
        console.log(args, readLine(), readLine());
        write(await Promise.resolve(readAll()));
        console.info("|", readLine());
        console.error("%s has %d%%", "it", 5, new Map([[1, new Set([2n])]]));
        const loop = { "a b": [null, -0], run() {}, at: new Date(0) };
        loop.loop = loop;
        console.log(loop, new (class Point { x = 1; })(), new Uint8Array(1), {});
        try { exit(3); } finally { console.log("too late"); }
        """, "--help", "ü b", input="one\r\n\nrest €\nend", status=3)
    assert result.stdout == (
        '[ "--help", "ü b" ] one \nrest €\nend| null\n'
        '{ "a b": [ null, -0 ], run: [Function: run], at: 1970-01-01T00:00:00.000Z, '
        'loop: [Circular] } Point { x: 1 } Uint8Array [ 0 ] {}\n')
    assert result.stderr == "it has 5% Map { 1 => Set { 2n } }\n"
    command, = world.events(kind="command")
    assert str(world.project / "script.js") in command["argv"]
    assert command["program"].endswith(world.env["BERM_JS_RUNTIME"])
    assert not world.events(kind="syscall") and world.states() == {}


def test_long_input_keeps_its_characters(js):
    text = "€" * 50000 + "\n" + "ü\0" * 50000
    assert js("for (let line; (line = readLine()) !== null;) write(line);",
              input=text).stdout == text.replace("\n", "")


@pytest.mark.parametrize("source, told", [
    ("function f() {\n  null.x;\n}\nawait 0;\nf();", ["TypeError", "f (script.js:2:", "js:5:"]),
    ("\n(async () => { throw new Error('lost'); })();", ["Error: lost", "script.js:2:"]),
    ("\n\nlet let = 1;", ["SyntaxError", "script.js:3"]),
    ("throw { code: 5 };", ["Uncaught { code: 5 }"]),
    ("await new Promise(() => {});", ["nothing can settle"]),
], ids=["thrown", "rejected", "syntax", "no error", "stuck"])
def test_a_failure_is_told_with_its_place(js, source, told):
    complaint = js(source, status=1).stderr
    assert all(part in complaint for part in told), complaint


def test_a_rejection_may_be_handled_later(js):
    assert js("const p = Promise.reject(1); await 0; await p.catch(console.log);").stdout == "1\n"


def test_a_script_has_no_host_api_and_no_way_back_to_one(js):
    result = js("""
        // Neither import("std") in a comment nor this property is an import.
        const words = { import: "import('os')" };
        console.log(words.import, Object.keys(globalThis).sort().join());
        console.log(["std", "os", "require", "process", "print", "scriptArgs", "__loadScript",
                     "WebAssembly", "setTimeout", "fetch"].filter(name => name in globalThis));
        const given = [globalThis, console, console.log, args, readLine, exit, async () => {},
                       function* () {}, async function* () {}];
        try { exit(-1); } catch (error) { given.push(error); }
        const compilers = [eval, Function, ...given.flatMap(
            value => [value.constructor, value.constructor.constructor])];
        for (const compile of compilers.filter(kind => /Function|^$/.test(kind.name))) {
            try { console.log("compiled", compile("1")); } catch (error) { write(error.name[0]); }
        }
        console.log(given.every(value => value instanceof Object));
        """)
    first, second, third = result.stdout.splitlines()
    assert first == "import('os') args,console,exit,readAll,readLine,write"
    assert second == "[]" and third.strip("E") == "true" and third.startswith("E" * 12)


@pytest.mark.parametrize("source", [
    "import * as os from 'os';", "await import /* */ ('std');",
    "}); function SyntaxError() { import('std').then(() => write('in')); } (function () {",
], ids=["static", "dynamic", "hoisted"])
def test_a_script_that_imports_does_not_start(js, source):
    result = js(f"write('started');\n{source}", status=1)
    assert result.stdout == "" and "cannot import" in result.stderr and "js:2" in result.stderr


def test_a_bom_a_shebang_and_crlf_are_no_obstacle(js):
    result = js("\ufeff#!/usr/bin/env qjs\r\nwrite(`a\r\nb`);\r\nnull.x; // end", status=1)
    assert result.stdout == "a\nb" and "script.js:4:" in result.stderr


def test_the_limits_end_a_script(js):
    assert "limits.time" in js("for (;;);", flags=["--time", "200ms"], status=124).stderr
    assert "limits.memory" in js("for (const all = [];;) all.push(Array(9999).fill(1));",
                                 flags=["--memory", "64M"], status=137).stderr


def test_the_strict_profile_launches(js):
    assert js("write(1)", flags=["--profile", "strict", "--enforce", "best-effort"]).stdout == "1"


def test_typescript_runs_and_fails_at_its_own_lines(world):
    world.write({"typed.ts": """\ufeff#!/usr/bin/env ts\r
        interface Point {\r
            x: number;\r
        }\r
        enum Colour { Red = 4 }\r
        const point: Point = await Promise.resolve({ x: Colour.Red });\r
        console.log(point, typeof (globalThis as any).process);\r
        throw new Error("typed");\r
        export {};\r
        """, "wrong.ts": "let a: number = 1;\nlet b: = 2;\n"})
    result = world.berm("run", "--tier", "js", "typed.ts", status=1)
    assert result.stdout == "{ x: 4 } undefined\n" and "typed.ts:8:" in result.stderr
    assert "wrong.ts:2" in world.berm("run", "--tier", "js", "wrong.ts", status=1).stderr


def test_a_missing_compiler_is_named_with_its_package(world):
    # Node's own means do not cover an enum, and this tsc has no library.
    world.write({"tools/bin/tsc": "#!/bin/sh\n", "project/enum.ts": "enum A { B }"}, world.home)
    result = world.berm("run", "--tier", "js", "enum.ts", status=125,
                        env={"PATH": f"{world.home}/tools/bin:{world.env['PATH']}"})
    assert "apt install node-typescript" in result.stderr


def test_what_is_no_script_is_named(world):
    world.write({"wide.js": "write(1)".encode("utf-16")})
    assert "UTF-8" in world.berm("run", "--tier", "js", "wide.js", status=125).stderr
    assert "--tier wasm" in world.berm("run", "--tier", "js", "plain.wasm", status=125).stderr
