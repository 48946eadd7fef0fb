//! Short, opaque, unguessable ids.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The ID alphabet, which omits letters that resemble digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const RANDOM_CHARACTER_COUNT: usize = 9;

fn generate_random_id(prefix: char) -> String {
    let mut bytes = [0; RANDOM_CHARACTER_COUNT];
    getrandom::fill(&mut bytes).expect("the system random number generator is available");
    std::iter::once(prefix).chain(bytes.map(|byte| char::from(ALPHABET[usize::from(byte % 32)]))).collect()
}

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(String);

        impl $name {
            /// Generates a new ID.
            pub fn random() -> Self {
                Self(generate_random_id($prefix))
            }

            /// Returns the ID as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

id_type!(
    /// The ID of a job, which is one task in a session.
    JobId,
    'j'
);
id_type!(
    /// The ID of a session, which is one conversation with one agent.
    SessionId,
    's'
);
id_type!(
    /// The ID of a permission request.
    ApprovalId,
    'a'
);
id_type!(
    /// The ID of a question from an agent.
    QuestionId,
    'q'
);

impl SessionId {
    /// Returns `None` unless `text` has the format of a generated session ID.
    pub(crate) fn parse_id(text: &str) -> Option<Self> {
        let suffix = text.strip_prefix('s')?.as_bytes();
        let is_valid =
            suffix.len() == RANDOM_CHARACTER_COUNT && suffix.iter().all(|byte| ALPHABET.contains(byte));
        if is_valid { Some(Self(text.into())) } else { None }
    }
}
