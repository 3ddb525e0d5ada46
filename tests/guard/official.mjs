// Usage: official.mjs REVISION CALLS COMMAND...    Prints the tools, and the result of each call.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.MODULES}/`);
const [revision, calls, command, ...args] = process.argv.slice(2);
const modern = revision === "2026-07-28";
const [main, stdio] = modern ? ["client", "client/stdio"] : ["sdk/client/index.js", "sdk/client/stdio.js"];
const { Client } = require(`@modelcontextprotocol/${main}`);
const { StdioClientTransport } = require(`@modelcontextprotocol/${stdio}`);

// With ENTRY_ENV, the server gets only that and the few variables that the client always gives.
const env = process.env.ENTRY_ENV ? JSON.parse(process.env.ENTRY_ENV) : process.env;
const client = new Client({ name: "test", version: "1" }, modern ? { versionNegotiation: { mode: { pin: revision } } } : {});
await client.connect(new StdioClientTransport({ command, args, env }));
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, values] of JSON.parse(calls)) results.push(await client.callTool({ name, arguments: values }));
console.log(JSON.stringify({ tools, results }));
await client.close();
