// @ts-check
// acpx is a library and a CLI. This is a minimal MCP server that lets a lead gate it: no polling, a
// decision also waits, and each piece of text is sent once. Usage: node acpx-server.mjs STATE_DIRECTORY
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { createAcpRuntime, createAgentRegistry, createFileSessionStore } from 'acpx/runtime';
import { randomUUID } from 'node:crypto';

/** @typedef {{ status: string, request?: unknown, text: string }} View */

const MAX_TEXT_LENGTH = 4000;

const runtime = createAcpRuntime({
  cwd: process.cwd(),
  sessionStore: createFileSessionStore({ stateDir: process.argv[2] }),
  agentRegistry: createAgentRegistry({ overrides: { copilot: ['copilot', '--acp'] } }),
  permissionMode: 'deny-all',
  fs: false,
  terminal: false,
});

// The benchmark has one job at a time, and that job has one request at a time.
/** @type {(view: View) => void} */
let reply = () => {};
/** @type {() => void} */
let allow = () => {};
let unread = '';

/** @type {(status: string, request?: unknown) => void} */
function sendStatus(status, request) {
  reply({ status, request, text: unread.slice(-MAX_TEXT_LENGTH) });
  unread = '';
}

/** @type {(prompt: string) => Promise<void>} */
async function runJob(prompt) {
  const handle = await runtime.ensureSession({ sessionKey: randomUUID(), agent: 'copilot', mode: 'persistent' });
  const turn = runtime.startTurn({
    handle,
    text: prompt,
    mode: 'prompt',
    requestId: randomUUID(),
    onPermissionRequest: (request) =>
      new Promise((decide) => {
        allow = () => decide({ outcome: 'allow_once' });
        sendStatus('waiting_approval', request.raw.toolCall);
      }),
  });
  for await (const event of turn.events) {
    if (event.type === 'text_delta') unread += event.text;
  }
  sendStatus((await turn.result).status);
}

const server = new Server({ name: 'acpx-server', version: '1' }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({
  tools: ['start', 'approve'].map((name) => ({ name, inputSchema: { type: 'object' } })),
}));
server.setRequestHandler(CallToolRequestSchema, async ({ params }) => {
  /** @type {View} */
  const view = await new Promise((resolve) => {
    reply = resolve;
    if (params.name === 'approve') allow();
    else runJob(String(params.arguments?.prompt)).catch((error) => sendStatus(String(error)));
  });
  return { content: [{ type: 'text', text: JSON.stringify(view) }] };
});
process.stdin.on('end', () => runtime.shutdown().finally(() => process.exit()));
await server.connect(new StdioServerTransport());
