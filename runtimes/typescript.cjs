// Takes the types out of a script, with Node's own means or else with the TypeScript compiler.
"use strict";

const fs = require("node:fs");
const nodeModule = require("node:module");
const vm = require("node:vm");

const COMPILER = "/.typescript.cjs";
const INSTALL = "      to install it: sudo apt install node-typescript";

/**
 * @param {number} status
 * @param {string[]} lines
 * @returns {never}
 */
function giveUp(status, ...lines) {
    fs.writeSync(2, `${lines.join("\n")}\n`);
    throw process.exit(status);
}

/**
 * @param {string} source
 * @param {string} name
 * @returns {Stripped}
 */
function stripWithCompiler(source, name) {
    // It alters built-ins, and Node's own are frozen.
    const ts = vm.runInNewContext(`${fs.readFileSync(COMPILER, "utf8")}\n;ts`);
    const result = ts.transpileModule(source, {
        fileName: "script.ts",
        reportDiagnostics: true,
        compilerOptions: { target: "esnext", module: "esnext", sourceMap: true, newLine: "lf" },
    });

    for (const { file, start, messageText } of result.diagnostics.slice(0, 1)) {
        const { line, character } = file?.getLineAndCharacterOfPosition(start) ?? {};

        giveUp(1, `SyntaxError: ${ts.flattenDiagnosticMessageText(messageText, "\n")}`,
            `    at ${name}:${line + 1}:${character + 1}`);
    }
    const map = new nodeModule.SourceMap(JSON.parse(result.sourceMapText));
    return {
        code: result.outputText.replace(/\/\/# sourceMappingURL=.*$/, ""),
        place(line, column) {
            const { originalLine = line - 1, originalColumn = column - 1 } =
                map.findEntry(line - 1, column - 1);

            return [originalLine + 1, originalColumn + 1];
        },
    };
}

/**
 * @param {string} source
 * @param {string} name
 * @returns {Stripped}
 */
function stripSomehow(source, name) {
    let lack = "this Node.js cannot strip types";

    try {
        // Types become spaces, so every place stays as it is.
        if (nodeModule.stripTypeScriptTypes)
            return { code: nodeModule.stripTypeScriptTypes(source), place: (...place) => place };
    } catch (/** @type {any} */ error) {
        if (error.code === "ERR_INVALID_TYPESCRIPT_SYNTAX") {
            const line = /^:(\d+)$/m.exec(error.stack)?.[1];

            giveUp(1, `SyntaxError: ${error.message}`, `    at ${name}${line ? `:${line}` : ""}`);
        }
        lack = error.message;
    }
    if (!fs.existsSync(COMPILER))
        giveUp(125, `berm: ${lack}, and the TypeScript compiler is not on your PATH`, INSTALL);
    return stripWithCompiler(source, name);
}

/**
 * @param {string} source
 * @param {string} name
 * @returns {Stripped}
 */
exports.strip = (source, name) => {
    const { code, place } = stripSomehow(source.replace(/^\uFEFF/, ""), name);

    // TypeScript wants this for a top-level await, and adds it where it has removed an import.
    return { code: code.replace(/^export \{\};?|export \{\};?\s*$/g, ""), place };
};
