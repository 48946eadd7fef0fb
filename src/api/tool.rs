//! Tools that this process supplies to an agent.

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JobId, Result};

/// A tool that runs in this process. Each call first passes the gate, as `supervisor/NAME`.
pub trait Tool: Send + Sync {
    /// Returns the definition that the agent receives.
    fn spec(&self) -> ToolSpec;

    /// Whether a call that matches no rule needs a decision. If false, the call is allowed and recorded.
    fn needs_approval(&self) -> bool {
        true
    }

    /// Runs the tool. `arguments` come from a model, and are not validated against the schema. The future is
    /// dropped if the agent stops waiting.
    fn call(&self, job_id: JobId, arguments: Value) -> BoxFuture<'_, Result<String>>;
}

/// The definition of a [`Tool`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolSpec {
    /// The name, which has 1 to 64 ASCII letters, digits, `_`, `-` or `.`.
    pub name: String,
    /// The description that the model reads.
    pub description: String,
    /// The JSON Schema of the arguments object.
    pub input_schema: Value,
}

impl ToolSpec {
    /// Creates a tool definition.
    pub fn new(name: &str, description: &str, input_schema: Value) -> Self {
        Self { name: name.into(), description: description.into(), input_schema }
    }

    /// Whether `name` is valid for a tool or a server in every agent's flags.
    pub(crate) fn is_valid_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    }
}

impl std::fmt::Debug for dyn Tool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.spec().name)
    }
}
