//! Errors in a configured rule, and in a session's `files` argument.

use crate::api::{Code, Error, limits};

/// The reason that a rule or a path pattern is rejected.
#[derive(Debug, thiserror::Error)]
pub(super) enum RuleError {
    #[error("an allow rule needs at least one of the keys `kind`, `command`, `paths`, `tool` or `url`")]
    UnconditionalAllow,
    #[error("a rule with `command` must have kind = \"execute\", or no `kind`")]
    CommandWithOtherKind,
    #[error(
        "`{command}` must be the plain leading words of one command, with no variable or operator. Any further \
         arguments match, so omit a final `*` or `:*`. Only an ask, human or deny rule may have another `*`, in its \
         arguments"
    )]
    InvalidCommand { command: String },
    #[error("`{key}` contains the invisible character U+{:04X}. Retype the value", u32::from(*character))]
    InvisibleCharacter { key: &'static str, character: char },
    #[error("`{key}` has the value {value:?}, which starts or ends with whitespace. Remove the whitespace")]
    SurroundingWhitespace { key: &'static str, value: String },
    #[error(
        "`{pattern}` can match no resolved path. Use a path relative to the workspace, with `/` as the separator, and \
         without `..` or `!`"
    )]
    UnmatchableGlob { pattern: String },
    #[error("`{pattern}` is not a glob: {}", source.kind())]
    InvalidGlob { pattern: String, source: globset::Error },
    #[error(
        "`/{relative_pattern}` starts at the file system's root, which has no `{first_component}`. For a path in the \
         workspace, write `{relative_pattern}`"
    )]
    MissingRootEntry { relative_pattern: String, first_component: String },
    #[error(
        "`{pattern}` is not a URL pattern, such as docs.rs, *.example.com or https://example.com/docs/**"
    )]
    InvalidUrl { pattern: String },
    #[error("the rule does not match its example `{example}`")]
    UnmatchedExample { example: String },
    #[error("the rule matches `{example}`, which is among the `not_examples`")]
    MatchedNegativeExample { example: String },
}

impl RuleError {
    /// Converts the error to the wire format. `location` is the rule's file and line.
    pub(super) fn into_api_error(self, location: &str) -> Error {
        Code::InvalidArgument.error(format!("{location}: {self}."))
    }
}

/// The reason that a session's `files` argument is rejected.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileScopeError {
    #[error("received {entry_count} path entries; the maximum is {}", limits::MAX_REQUEST_PATH_COUNT)]
    TooManyEntries { entry_count: usize },
    #[error("`files.root` must be a directory inside the project; received `{root}`")]
    InvalidRoot { root: String },
    #[error("`{entry}` is not inside `files.root`")]
    OutsideRoot { entry: String },
    #[error(transparent)]
    InvalidPattern(#[from] RuleError),
}

impl From<FileScopeError> for Error {
    fn from(error: FileScopeError) -> Self {
        Code::InvalidArgument.error(format!("`files`: {error}."))
    }
}
