// Gates the tool calls that opencode's own permissions miss. The supervisor prepends the SETUP constant.
import { spawn } from "node:child_process";
import path from "node:path";

const SECRETS = SETUP.secrets.map((glob) => ({
  isSecret: !glob.startsWith("!"),
  glob: new Bun.Glob(glob.replace(/^!?(\*\*\/)?/, "**/")),
}));
/** @type {Record<string, string>} */
const HOOK_NAMES = { read: "view", grep: "grep", glob: "glob" };

/**
 * Submits a read to the supervisor's hook. opencode's own request can be sent before the path is known.
 * @param {string} tool
 * @param {ToolArguments} args
 * @param {string} directory
 * @returns {Promise<void>} Rejected, with the reason, if the call must not run.
 */
async function submitToHook(tool, args, directory) {
  const toolArgs = { path: path.resolve(directory, args.filePath ?? args.path ?? "."), pattern: args.pattern };
  if ("filePath" in args && tool !== "read") throw new Error("This tool takes `path`, not `filePath`.");
  const hook = spawn(SETUP.hook[0], SETUP.hook.slice(1), { stdio: ["pipe", "pipe", "ignore"] });
  const exitStatus = new Promise((resolve) => hook.on("close", resolve).on("error", resolve));
  hook.stdin.end(JSON.stringify({ toolName: HOOK_NAMES[tool], toolArgs, cwd: directory }));
  let response = "";
  for await (const text of hook.stdout.setEncoding("utf8")) response += text;
  if ((await exitStatus) !== 0) throw new Error("Your supervisor is unreachable.");
  const denial = response.trim() && JSON.parse(response).permissionDecisionReason;
  if (denial) throw new Error(denial);
}

/**
 * Removes the matches in secret files. grep prints each file's absolute path, followed by its indented matches.
 * @param {string} output
 * @returns {string}
 */
function removeSecretMatches(output) {
  let isShown = false;
  const visibleLines = output.split("\n").filter((line) => {
    if (line.startsWith("/")) {
      isShown = !SECRETS.findLast(({ glob }) => glob.match(line.slice(1, -1)))?.isSecret;
    }
    return isShown || line.startsWith("(Results truncated");
  });
  return visibleLines.join("\n") || "No files found";
}

/** @type {(input: { directory: string }) => Promise<Hooks>} */
export const Gate = async ({ directory }) => {
  /** @type {Set<string | undefined>} */
  const requestedCallIds = new Set();
  return {
    // The approval mode exists only if this plugin has loaded.
    config: async (config) => {
      config.agent = { ...config.agent, [SETUP.mode]: { mode: "primary", permission: SETUP.permission } };
    },
    event: async ({ event: { type, properties } }) => {
      if (type === "permission.asked" && properties.permission === "bash") requestedCallIds.add(properties.tool?.callID);
    },
    "tool.execute.before": async ({ tool, callID }, { args }) => {
      requestedCallIds.delete(callID);
      if (Object.hasOwn(HOOK_NAMES, tool)) await submitToHook(tool, args, directory);
      if (tool === "bash" && path.resolve(directory, args.workdir ?? ".") !== directory) {
        throw new Error("Your supervisor is not shown `workdir`. Begin the command with `cd DIR &&` instead.");
      }
    },
    // This runs just before a command. opencode requests no permission for one without a program, such as `> file`.
    "shell.env": async ({ callID }, { env }) => {
      if (!requestedCallIds.delete(callID)) throw new Error("This was not run. Name a program, as in `: > file`.");
      Object.assign(env, SETUP.commandEnvironment);
    },
    "tool.execute.after": async ({ tool }, result) => {
      if (tool === "grep") result.output = removeSecretMatches(result.output);
    },
  };
};
