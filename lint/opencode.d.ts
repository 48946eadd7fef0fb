// What src/agent/profiles/opencode/plugin.js uses of its surroundings. It imports no library that could supply these.

/** Written above the plugin by src/agent/profiles/opencode/mod.rs. */
declare const SETUP: {
  mode: string;
  permission: object;
  hook: [program: string, ...words: string[]];
  secrets: string[];
  commandEnvironment: Record<string, string>;
};

declare namespace Bun {
  class Glob {
    constructor(pattern: string);
    match(path: string): boolean;
  }
}

interface ToolArguments {
  filePath?: string;
  path?: string;
  pattern?: string;
  workdir?: string;
}

interface Hooks {
  config(config: { agent?: Record<string, object> }): Promise<void>;
  event(input: {
    event: { type: string; properties: { permission?: string; tool?: { callID: string } } };
  }): Promise<void>;
  "tool.execute.before"(call: { tool: string; callID: string }, input: { args: ToolArguments }): Promise<void>;
  "shell.env"(call: { callID?: string }, shell: { env: Record<string, string> }): Promise<void>;
  "tool.execute.after"(call: { tool: string }, result: { output: string }): Promise<void>;
}
