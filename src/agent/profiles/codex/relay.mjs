#!/usr/bin/env node
// Relays messages from codex-acp to Codex, and starts each turn with the policy that requests permission
// for every command.
//
// No mode of the adapter does that: in the strictest one, commands read any file without a request. That
// mode also relies on Codex's own sandbox, which cannot start inside the supervisor's. It remains the
// fallback for a turn that this relay does not rewrite.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";

const { SUPERVISED_CODEX: codexPath, SUPERVISED_ADAPTER: adapter } = process.env;

/** @returns {string[]} The Codex executable and its leading arguments. */
function resolveCodexCommand() {
  if (codexPath) return [codexPath];
  try {
    return [process.execPath, createRequire(adapter ?? "").resolve("@openai/codex/bin/codex.js")];
  } catch {
    return ["codex"];
  }
}

/**
 * @param {string} line One JSON-RPC message from the adapter.
 * @returns {string}
 */
function applyApprovalPolicy(line) {
  /** @type {{ method?: string, params: object }} */
  const message = JSON.parse(line);
  if (message.method !== "turn/start") return line;
  Object.assign(message.params, {
    approvalPolicy: "untrusted",
    approvalsReviewer: "user",
    sandboxPolicy: { type: "externalSandbox", networkAccess: "enabled" },
  });
  return JSON.stringify(message);
}

const [program, ...args] = [...resolveCodexCommand(), ...process.argv.slice(2)];
const codex = spawn(program, args, { stdio: ["pipe", "inherit", "inherit"] });
codex.on("exit", (status) => process.exit(status ?? 1));

// `readline` is unsuitable, because it also splits lines at characters that JSON leaves unescaped.
let partialLine = "";
for await (const text of process.stdin.setEncoding("utf8")) {
  /** @type {string[]} */
  const lines = text.split("\n");
  lines[0] = partialLine + lines[0];
  partialLine = lines.pop() ?? "";
  for (const line of lines.filter(Boolean)) codex.stdin.write(`${applyApprovalPolicy(line)}\n`);
}
codex.stdin.end();
