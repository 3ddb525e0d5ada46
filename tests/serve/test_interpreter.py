"""The code interpreter, through @e2b/code-interpreter and by itself."""

PRELUDE = """
const box = await require("@e2b/code-interpreter").Sandbox.create(
    {envs: {WIDE: "sandbox"}, network: {allowPublicTraffic: false}});
const run = (code, options) => box.runCode(code, options);
const printed = async (code, options) => (await run(code, options)).logs.stdout.join("");
// For code that never ends.
const abandon = (code, options) =>
    assert.rejects(run(code, {...options, timeoutMs: 300}), /Execution timed out/);
"""


def test_python_keeps_state_and_gives_rich_results(service):
    service.node(PRELUDE + r"""
        assert.equal((await run("import os, sys; x = 20")).text, undefined);
        let done = await run("print('é'); print('no', file=sys.stderr); x + 22");
        assert.deepEqual([done.text, done.logs, done.executionCount],
                         ["42", {stdout: ["é\n"], stderr: ["no\n"]}, 2]);
        const variables = "print(os.getenv('ONE'), os.getenv('WIDE'), os.getcwd())";
        assert.equal(await printed(variables, {envs: {ONE: "'1", WIDE: "call"}}),
                     "'1 call /home/user\n");
        assert.equal(await printed(variables), "None sandbox /home/user\n");
        const {error} = await run("def f(): return 1 / 0\nf()");
        assert.equal(error.name, "ZeroDivisionError");
        assert.match(error.traceback, /^[^\x1b]*return 1 \/ 0[^\x1b]*$/);

        await abandon("while True: pass");
        await abandon("import time\ntry: time.sleep(600)\nfinally: time.sleep(600)");
        assert.equal((await run("x")).text, "20");

        const [table] = (await run("import pandas; pandas.DataFrame({'a': [1, None], 'b': 'z'})"))
            .results;
        assert.deepEqual(table.data, {a: [1, null], b: ["z", "z"]});
        assert.match(table.html, /<table/);
        assert.match(table.text, /NaN/);
        const [line, bars, dated, boxes, image] = (await run(`import matplotlib.pyplot as plt
plt.plot([1, 2], [3, 4], label='up'); plt.xlabel('Time (s)'); plt.title('T'); plt.show()
plt.bar(['p', 'q'], [5, 6]); plt.show()
plt.plot(pandas.date_range('2020', periods=2), ['p', 'q']); plt.show()
plt.boxplot([1, 2, 3, 4, 50], showmeans=True); plt.show()
import PIL.Image; PIL.Image.new('RGB', (1, 1)).show()`)).results;
        assert.equal(Buffer.from(line.png, "base64").toString("latin1", 1, 4), "PNG");
        const {type, title, x_unit, elements} = line.chart;
        assert.deepEqual([type, title, x_unit, elements],
                         ["line", "T", "s", [{label: "up", points: [[1, 3], [2, 4]]}]]);
        assert.deepEqual(bars.chart.elements.map(bar => [bar.label, bar.value]),
                         [["p", 5], ["q", 6]]);
        assert.deepEqual([dated.chart.x_scale, dated.chart.y_scale, dated.chart.elements[0].points],
                         ["datetime", "categorical",
                          [["2020-01-01T00:00:00", "p"], ["2020-01-02T00:00:00", "q"]]]);
        assert.deepEqual(boxes.chart.elements, [{label: "1", min: 1, first_quartile: 2, median: 3,
                                                 third_quartile: 4, max: 4, outliers: [50]}]);
        assert.ok(image.png);
        assert.equal((await run("'bare'")).text, "bare");
        assert.equal((await box.commands.run("ls -A")).stdout, "");
        assert.equal((await run("os._exit(3)")).error.name, "KernelDied");
        """)


def test_contexts_in_javascript_and_bash(service):
    service.node(PRELUDE + r"""
        const js = {language: "js"}, bash = {language: "bash"};
        await run("const n = await Promise.resolve(20); let m = 1", js);
        let done = await run("import {sep} from 'node:path'\nconsole.log(sep); n + 22", js);
        assert.deepEqual([done.text, done.logs.stdout, done.error], ["42", ["/\n"], undefined]);
        done = await run("let m = process.env.ONE; m", {...js, envs: {ONE: "1"}});
        assert.equal(done.text, "'1'");
        assert.equal((await run("process.env.ONE ?? require('os').EOL.length", js)).text, "1");
        assert.equal((await run("null.x", js)).error.name, "TypeError");
        assert.equal((await run("await Promise.reject(new RangeError('r'))", js)).error.value, "r");
        await abandon("for (;;);", js);
        await abandon("await new Promise(() => {})", js);
        assert.equal((await run("n", js)).text, "20");
        assert.equal((await run("const t: number = 3; t", {language: "ts"})).text, "3");

        await run("cd /code; v=kept; f() { echo $v $PWD $ONE; }", bash);
        assert.equal(await printed("f", {...bash, envs: {ONE: "a 'b"}}), "kept /code a 'b\n");
        await abandon("while :; do sleep 100; done", bash);
        done = await run("f; echo no >&2; (exit 3)", bash);
        assert.deepEqual([done.logs, done.error.value],
                         [{stdout: ["kept /code\n"], stderr: ["no\n"]}, "3"]);

        const context = await box.createCodeContext({language: "bash", cwd: "/srv"});
        assert.equal(await printed("echo $v $PWD; w=1", {context}), "/srv\n");
        assert.deepEqual((await box.listCodeContexts()).at(-1), context);
        await box.restartCodeContext(context);
        assert.equal(await printed("echo ${w-unset}", {context}), "unset\n");
        await box.removeCodeContext(context);
        await assert.rejects(run("true", {context}), /there is no context/);
        await assert.rejects(box.createCodeContext({language: "r"}), /no kernel for r/);
        await assert.rejects(box.createCodeContext({cwd: "/absent"}), /absent/);

        const status = async (path, more) => (await fetch(process.env.E2B_SANDBOX_URL + path, {
            headers: {"E2b-Sandbox-Id": box.sandboxId, "E2b-Sandbox-Port": "49999",
                      ...more}})).status;
        assert.equal(await status("/contexts"), 403);
        const traffic = {"E2B-Traffic-Access-Token": box.trafficAccessToken};
        assert.equal(await status("/execute", traffic), 401);
        """)


def test_start_is_safe_twice_and_a_missing_kernel_is_named(world):
    world.write({"hidden/zmq.py": "raise ImportError('absent')\n", "ask.py": """
import urllib.error, urllib.request
for path, body in ("health", None), ("execute", b'{"code": "1"}'), ("execute", b'{"code": 1}'):
    try:
        print(urllib.request.urlopen(f"http://127.0.0.1:49999/{path}", body).read().decode())
    except urllib.error.HTTPError as error:
        print(error.code, error.read().decode())
"""})
    said = world.run("""
        export PYTHONPATH=$PWD/hidden
        /run/berm-interpreter/start & first=$!
        /run/berm-interpreter/start; wait $first; python3 ask.py""", "--image", "@host").stdout
    assert said.startswith('"OK"\n') and "python3-ipykernel" in said
    assert said.endswith("400 code must be a string\n")
