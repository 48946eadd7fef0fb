//! Memory entries, which persist between jobs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Code, Result, limits};

const MAX_NAME_BYTES: usize = 200;
const MAX_TAG_COUNT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[doc(hidden)]
pub struct Memory {
    pub key: String,
    pub value: String,
    #[serde(rename = "type")]
    pub kind: MemoryKind,
    /// The importance, from 1 to 5.
    pub importance: u8,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub stored: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryKind {
    #[default]
    Fact,
    Decision,
    Context,
    /// An entry of this kind is never added to a prompt.
    WorkflowState,
}

/// Selects entries of a namespace. Results are ordered by importance, then newest first.
#[derive(Clone, Debug, Default)]
pub struct MemoryFilter {
    pub key: Option<String>,
    pub kind: Option<MemoryKind>,
    /// An entry matches if it has any of these tags.
    pub tags: Vec<String>,
    pub min_importance: u8,
    pub is_for_prompt: bool,
    pub offset: u32,
    pub limit: Option<u32>,
}

impl MemoryKind {
    pub const NAMES: &[&str] = &["fact", "decision", "context", "workflow-state"];
}

impl Memory {
    pub const DEFAULT_IMPORTANCE: u8 = 3;

    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            importance: Self::DEFAULT_IMPORTANCE,
            stored: Timestamp::now(),
            ..Self::default()
        }
    }

    pub fn with_ttl(self, ttl: Option<std::time::Duration>) -> Self {
        Self {
            expires: ttl.and_then(|ttl| self.stored.checked_add(ttl.min(limits::NO_TIMEOUT)).ok()),
            ..self
        }
    }

    pub(crate) fn validate_entry(&self, namespace: &str) -> Result<()> {
        check_text_length("namespace", namespace, MAX_NAME_BYTES)?;
        check_text_length("key", &self.key, MAX_NAME_BYTES)?;
        for tag in &self.tags {
            check_text_length("tag", tag, MAX_NAME_BYTES)?;
        }
        check_text_length("value", &self.value, limits::MAX_MEMORY_VALUE_BYTES)?;
        if !(1..=5).contains(&self.importance) {
            let message = format!("`importance` must be from 1 to 5; received {}.", self.importance);
            return Err(Code::InvalidArgument.error(message));
        }
        if self.tags.len() > MAX_TAG_COUNT {
            let message =
                format!("An entry can have at most {MAX_TAG_COUNT} tags; received {}.", self.tags.len());
            return Err(Code::InvalidArgument.error(message));
        }
        Ok(())
    }
}

fn check_text_length(field_name: &str, text: &str, max_bytes: usize) -> Result<()> {
    if text.trim().is_empty() || text.len() > max_bytes {
        return Err(Code::InvalidArgument.error(format!(
            "A {field_name} must have from 1 to {max_bytes} bytes and not be blank; received {} bytes.",
            text.len()
        )));
    }
    Ok(())
}
