// Usage: qjs quickjs.mjs SCRIPT [ARGUMENT...], in a scratch directory.
import * as os from "os";
import * as std from "std";

const [self, path, ...args] = scriptArgs;
const name = path.slice(path.lastIndexOf("/") + 1);
/** @type {(file: string) => any} */
const load = file => std.loadScript(self.replace(/[^/]*$/, file));

// Only what is loaded from a file has a name in traces.
/** @param {string} code */
function evaluate(code) {
    const file = open(name, "w");

    file.puts(code);
    file.close();
    return std.loadScript(name);
}

/**
 * @param {string} file
 * @param {string} mode
 */
function open(file, mode) {
    return std.open(file, mode) ?? refuse(`cannot open ${file}`);
}

/** @param {string} why */
function refuse(why) {
    std.err.puts(`berm: ${why}\n`);
    return std.exit(125);
}

// Releases without this let a rejection that nobody handles pass, or fail on one that is handled.
if (!("Float16Array" in globalThis))
    refuse("this QuickJS is too old; use 2025-09-13 or later, or set BERM_JS_RUNTIME=node");

/** @type {Host} */
const host = {
    write(stream, text) {
        const file = stream === 1 ? std.out : std.err;

        file.puts(text);
        file.flush();
        if (file.error())
            throw new Error("cannot write");
    },
    readLine() {
        const line = std.in.getline();

        return line === null ? "" : std.in.eof() ? line : `${line}\n`;
    },
    readAll: () => std.in.readAsString(),
    exit: std.exit,
    evaluate,
    locate: trace => trace,
};

/** @type {Realm} */
const realm = load("realm.js")(host, load("inspect.js"), name);

// Timers wait until no job is left, and qjs has reported the rejections that nobody handled.
os.setTimeout(realm.finish, 0);
realm.run(open(path, "r").readAsString(), JSON.stringify(args));
