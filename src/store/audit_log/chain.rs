//! An audit log entry and its hash. `docs/audit.md` specifies the same format for other tools.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::api::JobId;
use crate::os::files;
use crate::store::StoreError;

/// One entry of the hash chain. The hash covers a salted digest of `content`, so that `content` can be
/// erased without breaking the chain.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuditLogEntry {
    pub seq: i64,
    pub time: Timestamp,
    pub job: String,
    pub r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// In a `forget` entry, the number of the job's entries whose content was erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
    pub digest: String,
    pub hash: String,
}

/// The length of a chain and the hash of its last entry. `hash` is empty for an empty chain.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ChainHead {
    pub entry_count: i64,
    pub hash: String,
}

/// The last line of an export.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum ExportTrailer {
    End { entries: i64, head: String },
}

impl ExportTrailer {
    pub(super) fn from_head(head: ChainHead) -> Self {
        Self::End { entries: head.entry_count, head: head.hash }
    }
}

impl AuditLogEntry {
    /// Creates the entry that follows `head`. The fields that must survive an erasure are moved out of
    /// `content`.
    pub(super) fn create_next(
        head: &ChainHead,
        time: Timestamp,
        job: &JobId,
        mut content: Value,
    ) -> Result<Self, StoreError> {
        let mut take_field = |field: &str| content.as_object_mut().and_then(|fields| fields.remove(field));
        let [r#type, approval, kind, decision, by] = ["type", "id", "kind", "decision", "by"]
            .map(|field| Some(take_field(field)?.as_str()?.to_owned()));
        let erased = take_field("erased").and_then(|count| count.as_i64());
        let mut salt = [0; 16];
        getrandom::fill(&mut salt).map_err(|error| std::io::Error::other(error.to_string()))?;
        let salt = files::encode_hex(&salt);
        let content = format_canonical_json(content);
        let mut entry = Self {
            seq: head.entry_count + 1,
            time,
            job: job.to_string(),
            r#type: r#type.unwrap_or_default(),
            approval,
            kind,
            decision,
            by,
            erased,
            digest: compute_digest(&salt, &content),
            salt: Some(salt),
            content: Some(RawValue::from_string(content)?),
            hash: String::new(),
        };
        entry.hash = entry.compute_hash(&head.hash);
        Ok(entry)
    }

    pub(super) fn compute_hash(&self, previous_hash: &str) -> String {
        let Self { seq, time, job, r#type, approval, kind, decision, by, erased, digest, .. } = self;
        let fields = (previous_hash, seq, time, job, r#type, approval, kind, decision, by, erased, digest);
        files::compute_sha256_hex(serde_json::to_vec(&fields).expect("strings and integers are serializable"))
    }

    /// Returns whether `content` matches `digest`. Erased content and content that a JSON tool has
    /// reformatted are also valid.
    pub(super) fn has_valid_content(&self) -> bool {
        let (Some(salt), Some(content)) = (&self.salt, &self.content) else {
            return self.salt.is_none() && self.content.is_none();
        };
        let matches_digest = |text: &str| compute_digest(salt, text) == self.digest;
        // The parser keeps only the last of two members with the same name, but a reader may use the first.
        let is_equivalent = |canonical: String| {
            matches_digest(&canonical) && count_members(&canonical) == count_members(content.get())
        };
        salt.len() == 32
            && (matches_digest(content.get())
                || serde_json::from_str(content.get()).map(format_canonical_json).is_ok_and(is_equivalent))
    }
}

/// Counts the members of all objects in `json`, which must be valid JSON.
fn count_members(json: &str) -> usize {
    let mut bytes = json.bytes();
    let mut is_in_string = false;
    let mut member_count = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b':' if !is_in_string => member_count += 1,
            _ => {}
        }
    }
    member_count
}

fn format_canonical_json(mut content: Value) -> String {
    content.sort_all_objects();
    content.to_string()
}

fn compute_digest(salt: &str, content: &str) -> String {
    files::encode_hex(&Sha256::new_with_prefix(salt).chain_update(content).finalize())
}
