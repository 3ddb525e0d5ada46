// Runs each request from one descriptor as V8's console would, and answers on another.
"use strict";

const fs = require("node:fs");
const inspector = require("node:inspector");
const nodeModule = require("node:module");
const net = require("node:net");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");

const [requests, answers] = process.argv.splice(2).map(Number);
const session = new inspector.Session();
const userRequire = nodeModule.createRequire(`${process.cwd()}/cell.js`);
const IMPORT = /^[ \t]*import\s+(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)\s*|(\{[^}]*\})\s*)?(?:from\s*)?(["'][^"'\n]+["'])/gm;

/** @type {(reason: Error) => void} */
let abandon = () => {};

/** @param {object} event */
function answer(event) {
    fs.writeFileSync(answers, `${JSON.stringify(event)}\n`);
}

/**
 * @param {string} method
 * @param {object} parameters
 * @returns {Promise<any>}
 */
function post(method, parameters) {
    return new Promise((resolve, reject) => session.post(method, parameters,
        (/** @type {unknown} */ error, /** @type {unknown} */ reply) =>
            error ? reject(error) : resolve(reply)));
}

/**
 * The inspector gives only a handle. The value is boxed, so that a promise stays one.
 * @param {any} remote
 * @returns {Promise<{value: unknown}>}
 */
async function fetchValue({ objectId, value, unserializableValue }) {
    const holder = await post("Runtime.evaluate", { expression: "__berm", objectGroup: "cell" });

    await post("Runtime.callFunctionOn", {
        objectId: holder.result.objectId,
        functionDeclaration: "function (value) { this.value = value; }",
        arguments: [{ objectId, value, unserializableValue }],
    });
    return { value: own.value };
}

/** @param {string} expression */
function evaluate(expression) {
    own.begin = () => post("Runtime.evaluate",
        { expression, replMode: true, awaitPromise: true, objectGroup: "cell" });
    // A handler for the signal would never get its turn in an endless loop.
    return vm.runInThisContext("__berm.begin()", { breakOnSigint: true });
}

/**
 * A cell is no module, so its import statements become calls.
 * @param {string} code
 */
function rewriteImports(code) {
    return code.replace(IMPORT, (_, first, whole, named, from) => {
        const load = `await __berm.load(${from})`;
        const patterns = [first && `{ default: ${first} }`, whole, named?.replace(/\sas\s/g, ": ")];

        return patterns.filter(Boolean).map(each => `var ${each} = ${load}`).join(";") || load;
    });
}

/** @param {string} code */
function stripTypes(code) {
    if (nodeModule.stripTypeScriptTypes)
        return nodeModule.stripTypeScriptTypes(code, { mode: "transform" });
    for (const place of ["typescript", "/usr/share/nodejs/typescript"]) {
        try {
            userRequire.resolve(place);
        } catch {
            continue;
        }
        // As a module, the compiler would drop the imports that only later cells use.
        return userRequire(place).transpile(rewriteImports(code), { target: "es2022" });
    }
    throw new Error("TypeScript needs Node.js 22.13, or the package node-typescript");
}

/** @param {string} code */
async function runCell(code) {
    let reply = await evaluate(code);

    if (/^SyntaxError: Cannot use import statement/.test(reply.result.description ?? ""))
        reply = await evaluate(rewriteImports(code));
    const { value } = await fetchValue(reply.exceptionDetails?.exception ?? reply.result);
    if (reply.exceptionDetails)
        throw value;
    const result = await value;
    if (result !== undefined)
        answer({ type: "result", is_main_result: true, text: util.inspect(result) });
}

/** @param {any} error */
function report(error) {
    const stack = String(error?.stack ?? "").split("\n");

    answer({
        type: "error",
        name: String(error?.name ?? "Error"),
        value: String(error?.message ?? util.inspect(error)),
        traceback: stack.filter(line => !/^\s+at .*(node:|kernel\.cjs|evalmachine)/.test(line)).join("\n"),
    });
}

/** @param {{code: string, variables: Record<string, string>, typed: boolean}} request */
async function serve({ code, variables, typed }) {
    const before = Object.keys(variables).map(name => [name, process.env[name]]);

    Object.assign(process.env, variables);
    try {
        await Promise.race([runCell(typed ? stripTypes(code) : code),
            new Promise((_, reject) => abandon = reject)]);
    } catch (error) {
        report(error);
    }
    for (const [name, value] of before) {
        if (value === undefined)
            delete process.env[name];
        else
            process.env[name] = value;
    }
    await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    answer({ type: "done" });
}

/** @type {{value?: unknown, begin?: () => unknown, load: (name: string) => Promise<unknown>}} */
const own = {
    // Only a script that is told so finds packages from the working directory.
    load: vm.runInThisContext("name => import(name)", {
        filename: `${process.cwd()}/cell.js`,
        importModuleDynamically: vm.constants?.USE_MAIN_CONTEXT_DEFAULT_LOADER,
    }),
};

Object.defineProperty(globalThis, "__berm", { value: own });
Object.assign(globalThis, { require: userRequire });
session.connect();
process.removeAllListeners("warning");
process.on("SIGINT", () => abandon(new Error("the cell was interrupted")));
// A stray timer or promise must not cost the state.
process.on("uncaughtException", (/** @type {unknown} */ error) =>
    process.stderr.write(`${util.inspect(error)}\n`));
readline.createInterface({ input: new net.Socket({ fd: requests, writable: false }) })
    .on("line", (/** @type {string} */ line) => serve(JSON.parse(line)))
    .on("close", () => process.exit(0));
