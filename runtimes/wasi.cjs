// Usage: node wasi.cjs DIRECTORY... -- MODULE [ARGUMENT...]
"use strict";

const fs = require("node:fs");
const { WASI } = require("node:wasi");

// The module's variables have this before their names, so that Node obeys none of them.
const PREFIX = "MODULE_";
const STATUS_CANNOT_RUN = 126;
const STATUS_TRAP = 134;

/** @type {string[]} */
const words = process.argv.slice(2);
const dirs = words.slice(0, words.indexOf("--"));
const [path, ...args] = words.slice(dirs.length + 1);
const name = path.slice(path.lastIndexOf("/") + 1);

/**
 * @param {number} status
 * @param {string} text
 */
function giveUp(status, text) {
    fs.writeSync(2, `${text}\n`);
    process.exit(status);
}

function instantiate() {
    const wasi = new WASI({
        version: "preview1",
        args: [name, ...args],
        env: Object.fromEntries(Object.entries(process.env)
            .filter(([key]) => key.startsWith(PREFIX))
            .map(([key, value]) => [key.slice(PREFIX.length), value])),
        // Some languages take the first for the current directory. A hidden grant is not there.
        preopens: Object.fromEntries([[".", process.cwd()],
            ...dirs.filter(dir => fs.existsSync(dir)).map(dir => [dir, dir])]),
        returnOnExit: true,
    });
    const instance = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(path)),
        { wasi_snapshot_preview1: wasi.wasiImport });

    if (typeof instance.exports._start !== "function")
        throw new Error("it exports no _start, so it is a library and no program");
    return () => wasi.start(instance);
}

// Node ignores this signal until a listener has come and gone, and few modules check their writes.
process.on("SIGPIPE", giveUp).off("SIGPIPE", giveUp);

try {
    process.exit(instantiate()());
} catch (/** @type {any} */ error) {
    const frames = String(error.stack).split("\n").filter(line => line.includes("wasm://"));

    if (frames.length > 0)
        giveUp(STATUS_TRAP, [error, ...frames].join("\n"));
    giveUp(STATUS_CANNOT_RUN, `berm: cannot run ${name}: ${error.message}`);
}
