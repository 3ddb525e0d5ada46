// For scripts/lint: what these files ask of one another, and of the runtimes.

/** What an engine lends to realm.js. Only strings, numbers and booleans cross. */
interface Host {
    write(stream: number, text: string): void;
    /** With its newline, if it has one. "" at the end. */
    readLine(): string;
    readAll(): string;
    exit(status: number): void;
    /** Runs code in the realm under the script's name. Its value and errors are the realm's own. */
    evaluate(code: string): any;
    /** Turns places in what was evaluated into places in the user's file. */
    locate(trace: string): string;
}

interface Realm {
    /** `args` is an array in JSON. */
    run(source: string, args: string): void;
    fail(reason: unknown): void;
    /** For when no job is left. */
    finish(): void;
}

type Format = (values: unknown[]) => string;
type MakeRealm = (host: Host, format: Format, name: string) => Realm;

interface Stripped {
    code: string;
    /** The line and column in the source, of those in the code. All count from 1. */
    place(line: number, column: number): [number, number];
}

declare module "std";
declare module "os";
declare const scriptArgs: string[];

declare module "node:*";
declare const process: any;
declare const Buffer: any;
declare const WebAssembly: any;
declare const __dirname: string;
declare function setImmediate(callback: () => void): void;
