// Uses every tool through an official client, which checks each result against its schema.
// Arguments: the revision, and then a URL and its issuer, or else berm's path.
const assert = require("node:assert/strict");

const [revision, target, issuer] = process.argv.slice(2);
const modern = revision === "2026-07-28";
const load = (name, old) =>
  require(modern ? `@modelcontextprotocol/${name}` : `@modelcontextprotocol/sdk/client/${old}.js`);

function transport() {
  if (!issuer) {
    const { StdioClientTransport } = load("client/stdio", "stdio");
    return new StdioClientTransport({ command: target, args: ["mcp", "serve"], env: process.env });
  }
  const { StreamableHTTPClientTransport } = load("client", "streamableHttp");
  const { ClientCredentialsProvider } = load("client", "auth-extensions");
  const authProvider = new ClientCredentialsProvider({
    clientId: "test", clientSecret: "test", expectedIssuer: issuer, scope: "sandbox",
  });
  return new StreamableHTTPClientTransport(new URL(target), { authProvider });
}

async function main() {
  const { Client } = load("client", "index");
  const client = new Client({ name: "test", version: "1" },
    modern ? { versionNegotiation: { mode: { pin: revision } } } : {});
  await client.connect(transport());
  assert.equal(client.getServerVersion().name, "berm");
  const unused = new Set((await client.listTools()).tools.map((tool) => tool.name));

  async function call(name, args = {}, options = {}) {
    const result = await client.callTool({ name, arguments: args },
      ...(modern ? [options] : [undefined, options]));
    assert.ok(!result.isError, JSON.stringify(result));
    unused.delete(name);
    return result.structuredContent;
  }
  const sh = async (command, more, options) =>
    (await call("run_command", { command, ...more }, options)).stdout;

  await call("write_file", { path: "new/a.txt", content: "één\n" });
  assert.equal((await call("read_file", { path: "new/a.txt" })).content, "één\n");
  assert.deepEqual((await call("list_files", { path: "new" })).entries,
    [{ path: "a.txt", type: "file" }]);
  assert.equal((await call("run_code", { language: "python", code: "print(6*7)" })).stdout, "42\n");
  await call("snapshot", { label: "one" });
  await call("fork", { name: "other" });
  await sh("rm -r new");
  assert.equal(await sh("cat new/a.txt", { sandbox: "other" }), "één\n");
  await call("rewind", { label: "one" });
  assert.match((await call("diff")).diff, /^\+één$/m);
  await call("delete_snapshot", { label: "one" });
  await call("delete_fork", { sandbox: "other" });
  assert.equal((await call("list_sandboxes")).sandboxes.length, 1);
  assert.deepEqual([...unused], []);

  // It is cancelled at its first sign of progress, and so lets go of the lock.
  const abort = new AbortController();
  await assert.rejects(sh("flock /tmp/lock sleep 100", {},
    { signal: abort.signal, onprogress: () => abort.abort() }));
  assert.ok(abort.signal.aborted);
  await sh("test -e /tmp/lock && flock -w 20 /tmp/lock true");

  await client.close();
  console.log("done");
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
