// Usage: node v8.cjs javascript|typescript SCRIPT [ARGUMENT...]
"use strict";

const fs = require("node:fs");
const vm = require("node:vm");

const STATUS_BROKEN_PIPE = 141;

/** @type {string[]} */
const [language, path, ...args] = process.argv.slice(2);
const name = path.slice(path.lastIndexOf("/") + 1);
const context = vm.createContext(vm.constants?.DONT_CONTEXTIFY ?? Object.create(null),
    { codeGeneration: { strings: false, wasm: false } });
const copyError = vm.runInContext(
    "(message, stack) => Object.assign(new SyntaxError(message), { stack })", context);

/** What has been read from standard input, and not yet been asked for. */
let pending = Buffer.alloc(0);

/**
 * Whoever shares a stream with the sandbox may have made it non-blocking.
 * @param {() => number} transfer
 */
function patiently(transfer) {
    for (;;) {
        try {
            return transfer();
        } catch (/** @type {any} */ error) {
            if (error.code === "EPIPE")
                process.exit(STATUS_BROKEN_PIPE);
            if (error.code !== "EAGAIN")
                throw error;
            Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
        }
    }
}

/** @param {boolean} oneLine */
function read(oneLine) {
    const parts = [];

    for (;;) {
        const end = oneLine ? pending.indexOf("\n") + 1 : 0;

        parts.push(end > 0 ? pending.subarray(0, end) : pending);
        if (end > 0) {
            pending = pending.subarray(end);
            break;
        }
        const chunk = Buffer.allocUnsafe(65536);
        pending = chunk.subarray(0, patiently(() => fs.readSync(0, chunk)));
        if (pending.length === 0)
            break;
    }
    return Buffer.concat(parts).toString();
}

const source = fs.readFileSync(path, "utf8");
/** @type {Stripped} */
const script = language === "typescript" ? require("./typescript.cjs").strip(source, name)
    : { code: source, place: (line, column) => [line, column] };

/** @type {Host} */
const host = {
    write(stream, text) {
        const bytes = Buffer.from(text);

        for (let done = 0; done < bytes.length;)
            done += patiently(() => fs.writeSync(stream, bytes, done));
    },
    readLine: () => read(true),
    readAll: () => read(false),
    exit: status => process.exit(status),
    evaluate(code) {
        try {
            return vm.runInContext(code, context, { filename: name });
        } catch (error) {
            // Node compiles it out here, so a syntax error is one of Node's own objects.
            throw error instanceof Error ? copyError(error.message, error.stack) : error;
        }
    },
    locate: trace => trace.replace(/:(\d+):(\d+)(?=\)?$)/gm,
        (_, line, column) => `:${script.place(Number(line), Number(column)).join(":")}`),
};

/** @type {(file: string) => any} */
const load = file => vm.runInContext(fs.readFileSync(`${__dirname}/${file}`, "utf8"), context);

/** @type {Realm} */
const realm = load("realm.js")(host, load("inspect.js"), name);

process.on("unhandledRejection", (/** @type {unknown} */ reason) => realm.fail(reason));
setImmediate(() => realm.finish());
realm.run(script.code, JSON.stringify(args));
