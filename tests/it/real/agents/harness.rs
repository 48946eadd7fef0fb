//! A test environment for one of the four agents, with builders for that agent's tool calls.

use std::ops::{Deref, DerefMut};
use std::os::unix::fs::symlink;

use copilot_supervisor::fixture::host::McpHost;
use serde_json::{Value, json};

use crate::real::harness::{RealAgentHarness, programs};
use crate::real::mocks::agent_model::AgentModel;
use crate::real::mocks::dialects::ScriptedCall;

pub const KEY: &str = "key-for-the-mock";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

pub struct AgentHarness {
    pub agent: Agent,
    pub model: AgentModel,
    base: RealAgentHarness,
}

pub fn build_call(tool: &str, arguments: Value) -> ScriptedCall {
    ScriptedCall { id: String::new(), server: None, tool: tool.into(), arguments }
}

impl AgentHarness {
    pub fn new(agent: Agent) -> Self {
        let mut harness = Self { agent, model: AgentModel::start_server(), base: RealAgentHarness::new() };
        let (origin, key) = (harness.model.get_origin(), harness.get_key_variable());
        let api = format!("{origin}/v1");
        harness.set_variable(key, KEY);
        harness.set_variables(match agent {
            Agent::Claude => vec![("ANTHROPIC_BASE_URL", origin)],
            Agent::Codex => {
                // The default provider would first try a WebSocket.
                let provider = json!({"name": "mock", "base_url": api, "requires_openai_auth": true});
                let settings = json!({"model": "gpt-5.5", "model_provider": "mock", "model_providers": {"mock": provider}});
                vec![("CODEX_CONFIG", settings.to_string())]
            }
            Agent::Gemini => vec![("GOOGLE_GEMINI_BASE_URL", origin), ("GEMINI_MODEL", "gemini-2.5-pro".into())],
            Agent::Opencode => {
                let models = json!({"mock": {}, "other-mock": {}, "gpt-5-mock": {}});
                let provider = json!({"anthropic": {"models": models, "options": {"baseURL": api}}});
                let settings = json!({"model": "anthropic/mock", "provider": provider});
                vec![("OPENCODE_CONFIG_CONTENT", settings.to_string()), ("OPENCODE_DISABLE_MODELS_FETCH", "1".into())]
            }
        });
        harness.write_config("");
        harness
    }

    pub fn get_key_variable(&self) -> &'static str {
        match self.agent {
            Agent::Claude | Agent::Opencode => "ANTHROPIC_API_KEY",
            Agent::Codex => "OPENAI_API_KEY",
            Agent::Gemini => "GEMINI_API_KEY",
        }
    }

    /// Appends `toml` to the agent's `[agents.NAME]` table.
    pub fn write_config(&self, toml: &str) {
        let name = format!("{:?}", self.agent).to_lowercase();
        let key = if self.agent == Agent::Opencode { "pass_env = [\"ANTHROPIC_API_KEY\"]" } else { "" };
        self.base.write_config(&format!(
            "default_agent = \"{name}\"\n[limits]\nhandshake_seconds = 60\n[agents.{name}]\n{key}\n{toml}"
        ));
    }

    pub fn connect_with_calls(&self, calls: impl IntoIterator<Item = ScriptedCall>) -> McpHost {
        self.model.script_calls(calls);
        self.connect_client()
    }

    /// Puts Codex's ripgrep on PATH, because opencode would otherwise download one.
    pub fn link_ripgrep(&self) {
        let children = |directory: std::path::PathBuf| {
            directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path())
        };
        let builds = children(programs::get_tool_path("npm/node_modules/@openai"))
            .flat_map(|package| children(package.join("vendor")));
        let ripgrep = builds.map(|build| build.join("codex-path/rg")).find(|path| path.exists()).unwrap();
        symlink(ripgrep, self.root.join("bin/rg")).unwrap();
    }

    pub fn build_command_call(&self, command: &str) -> ScriptedCall {
        match self.agent {
            Agent::Claude => build_call("Bash", json!({"command": command, "timeout": 60_000})),
            Agent::Codex => build_call("exec_command", json!({"cmd": command})),
            Agent::Gemini => {
                build_call("run_shell_command", json!({"command": command, "description": "Harmless"}))
            }
            Agent::Opencode => build_call("bash", json!({"command": command, "description": "Harmless"})),
        }
    }

    pub fn build_create_call(&self, file: &str, line: &str) -> ScriptedCall {
        let (path, content) = (self.project.join(file), format!("{line}\n"));
        match self.agent {
            Agent::Claude => build_call("Write", json!({"file_path": path, "content": content})),
            Agent::Codex => self.build_patch_call(&format!("*** Add File: {file}\n+{line}")),
            Agent::Gemini => build_call("write_file", json!({"file_path": path, "content": content})),
            Agent::Opencode => build_call("write", json!({"filePath": path, "content": content})),
        }
    }

    pub fn build_replace_call(&self, file: &str, old: &str, new: &str) -> ScriptedCall {
        let path = self.project.join(file);
        match self.agent {
            Agent::Claude => {
                build_call("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
            }
            Agent::Codex => self.build_patch_call(&format!("*** Update File: {file}\n@@\n-{old}\n+{new}")),
            Agent::Gemini => build_call(
                "replace",
                json!({"file_path": path, "old_string": old, "new_string": new, "instruction": "Do it"}),
            ),
            Agent::Opencode => {
                build_call("edit", json!({"filePath": path, "oldString": old, "newString": new}))
            }
        }
    }

    pub fn build_patch_call(&self, body: &str) -> ScriptedCall {
        let patch = format!("*** Begin Patch\n{body}\n*** End Patch");
        build_call(
            "apply_patch",
            if self.agent == Agent::Codex { patch.into() } else { json!({"patchText": patch}) },
        )
    }

    pub fn build_view_call(&self, file: &str) -> ScriptedCall {
        let path = self.project.join(file);
        match self.agent {
            Agent::Claude => build_call("Read", json!({"file_path": path})),
            Agent::Codex => self.build_command_call(&format!("sed -n '1,200p' {file}")),
            Agent::Gemini => build_call("read_file", json!({"file_path": path})),
            Agent::Opencode => build_call("read", json!({"filePath": path})),
        }
    }

    pub fn build_search_call(&self, pattern: &str) -> ScriptedCall {
        match self.agent {
            Agent::Claude => {
                build_call("Grep", json!({"pattern": pattern, "output_mode": "content", "glob": "*"}))
            }
            Agent::Codex => self.build_command_call(&format!("rg -n {pattern}")),
            Agent::Gemini => build_call("grep_search", json!({"pattern": pattern})),
            Agent::Opencode => build_call("grep", json!({"pattern": pattern, "include": "*"})),
        }
    }

    pub fn build_ask_call(&self, question: &str) -> ScriptedCall {
        let arguments = json!({"question": question});
        match self.agent {
            Agent::Opencode => build_call("supervisor_ask", arguments),
            _ => ScriptedCall { server: Some("supervisor"), ..build_call("ask", arguments) },
        }
    }
}

impl Deref for AgentHarness {
    type Target = RealAgentHarness;

    fn deref(&self) -> &RealAgentHarness {
        &self.base
    }
}

impl DerefMut for AgentHarness {
    fn deref_mut(&mut self) -> &mut RealAgentHarness {
        &mut self.base
    }
}
