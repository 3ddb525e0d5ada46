// A server of the 2026-07-28 revision on the official package: on a port if one is given, else on stdio.
const load = require("node:module").createRequire(`${process.argv[2]}/`);
const { McpServer, createMcpHandler, fromJsonSchema } = load("@modelcontextprotocol/server");

function make() {
  const server = new McpServer({ name: "modern", version: "1" });
  const inputSchema = fromJsonSchema({ type: "object", properties: { region: { type: "string", "x-mcp-header": "Region" } } });
  for (const name of ["where", "wipe"])
    server.registerTool(name, { inputSchema }, ({ region }) => ({ content: [{ type: "text", text: `in ${region}` }] }));
  return server;
}

if (process.argv[3]) {
  const handler = createMcpHandler(make, { legacy: "reject" });
  require("node:http").createServer(async (request, response) => {
    const body = Buffer.concat(await Array.fromAsync(request));
    const answer = await handler.fetch(new Request(`http://api.test${request.url}`,
      { method: request.method, headers: request.headers, body: body.length ? body : undefined }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    for await (const chunk of answer.body ?? []) response.write(chunk);
    response.end();
  }).listen(Number(process.argv[3]));
} else {
  load("@modelcontextprotocol/server/stdio").serveStdio(make);
}
