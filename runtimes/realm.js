// Runs in the script's own realm before the script, on every engine. It takes away all that is not
// the language, and adds the API of docs/scripts.md. The script can then alter every built-in, so
// nothing of the host's is ever passed to one, and nothing that the host throws gets through.
/** @type {MakeRealm} */
((host, format, name) => {
    "use strict";

    const LANGUAGE = `AggregateError Array ArrayBuffer BigInt BigInt64Array BigUint64Array Boolean
        DataView Date Error EvalError Float16Array Float32Array Float64Array Function Infinity
        Int16Array Int32Array Int8Array Iterator JSON Map Math NaN Number Object Promise Proxy
        RangeError ReferenceError Reflect RegExp Set String Symbol SyntaxError TypeError URIError
        Uint16Array Uint32Array Uint8Array Uint8ClampedArray WeakMap WeakRef WeakSet decodeURI
        decodeURIComponent encodeURI encodeURIComponent escape globalThis isFinite isNaN parseFloat
        parseInt undefined unescape`.split(/\s+/);
    const STDOUT = 1;
    const STDERR = 2;
    const FRAMES_MAX = 10;
    const OPENING = "(async function () {";
    const global = /** @type {any} */ (globalThis);
    let settled = false;

    /**
     * @template T
     * @param {() => T} call
     */
    function ask(call) {
        try {
            return call();
        } catch {
            throw new Error("a standard stream failed, or the stack is full");
        }
    }

    /**
     * @param {number} stream
     * @param {unknown} value
     */
    function write(stream, value) {
        const text = `${value}`;

        ask(() => host.write(stream, text));
    }

    function removeHost() {
        for (const key of Object.getOwnPropertyNames(global))
            if (!LANGUAGE.includes(key))
                delete global[key];
        // It would be handed the functions on the stack, the host's among them.
        Object.defineProperty(Error, "prepareStackTrace",
            { value: undefined, writable: false, configurable: false });
    }

    // Code from a string would not have been checked for imports.
    function removeCompilers() {
        const refuse = () => function () {
            throw new EvalError("a script cannot make code from strings");
        };

        for (const kind of [() => {}, async () => {}, function* () {}, async function* () {}]) {
            const prototype = Object.getPrototypeOf(kind);
            const value = refuse();

            value.prototype = prototype;
            Object.defineProperty(value, "name", { value: prototype.constructor.name });
            Object.defineProperty(prototype, "constructor", { value });
        }
        global.Function = Function.prototype.constructor;
        Object.defineProperty(global, "eval", { value: refuse() });
    }

    /** @param {string[]} args */
    function addApi(args) {
        /** @type {(stream: number) => (...values: unknown[]) => void} */
        const logTo = stream => (...values) => write(stream, `${format(values)}\n`);

        Object.assign(global, {
            args,
            console: {
                log: logTo(STDOUT), info: logTo(STDOUT), debug: logTo(STDOUT),
                warn: logTo(STDERR), error: logTo(STDERR),
                /** @type {(holds: unknown, ...values: unknown[]) => void} */
                assert(holds, ...values) {
                    if (!holds)
                        logTo(STDERR)("Assertion failed:", format(values));
                },
            },
            write: (/** @type {unknown} */ text) => write(STDOUT, text),
            readAll: () => ask(() => host.readAll()),
            readLine() {
                const line = ask(() => host.readLine());

                return line === "" ? null : line.replace(/\r?\n$/, "");
            },
            exit(status = 0) {
                if (typeof status !== "number" || (status & 255) !== status)
                    throw new RangeError("an exit status is a whole number from 0 to 255");
                ask(() => host.exit(status));
            },
        });
    }

    /**
     * QuickJS lets any code import its std and os. With one letter escaped, "import" means the same
     * in a string, a comment or a name, but is no keyword. So the engine's own parser finds it.
     * @param {string} code
     */
    function refuseImports(code) {
        try {
            host.evaluate(`throw 0;${code.replaceAll("import", "imp\\u006frt")}`);
        } catch (/** @type {any} */ thrown) {
            if (thrown === 0)
                return;
            if (/'import'|escaped characters/.test(thrown.message))
                thrown.message = "a script cannot import anything";
            throw thrown;
        }
    }

    /** @param {string} source */
    function compile(source) {
        const code = `${OPENING}${source.replace(/^\uFEFF/, "").replace(/^#!/, "//")}\n})`;

        if (code.includes("import"))
            refuseImports(code);
        return host.evaluate(code);
    }

    /** @param {unknown} reason */
    function describe(reason) {
        if (!(reason instanceof Error))
            return `Uncaught ${format([reason])}\n`;
        // V8 gives the place of a syntax error on a line of its own.
        const frames = String(reason.stack).split("\n")
            .map((line, at) => at === 0 && line.startsWith(`${name}:`) ? `    at ${line}` : line)
            .filter(line => line.startsWith("    at ") && line.includes(`${name}:`))
            .slice(0, FRAMES_MAX)
            .map(line => line.replace(/:1:(\d+)(?=\)?$)/, (_, at) => `:1:${at - OPENING.length}`));
        const trace = `${frames.map(line => `${line}\n`).join("")}`;

        return `${reason}\n${ask(() => host.locate(trace))}`;
    }

    /** @param {unknown} reason */
    function fail(reason) {
        let text = "Uncaught exception that cannot be shown\n";

        try {
            text = describe(reason);
        } finally {
            write(STDERR, text);
            ask(() => host.exit(1));
        }
    }

    return {
        async run(source, args) {
            removeHost();
            removeCompilers();
            addApi(JSON.parse(args));
            try {
                await compile(source)();
                settled = true;
            } catch (thrown) {
                fail(thrown);
            }
        },
        fail,
        finish() {
            if (!settled)
                write(STDERR, `${name} awaits a promise that nothing can settle\n`);
            host.exit(settled ? 0 : 1);
        },
    };
});
