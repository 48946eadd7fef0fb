//! Errors in a configuration file, and their conversion to the wire error.

use std::fmt;
use std::path::PathBuf;

use crate::api::{Code, Error};

#[derive(Debug, thiserror::Error)]
#[error("{location}: {kind}")]
pub(super) struct ConfigError {
    pub location: ConfigLocation,
    pub kind: ConfigErrorKind,
}

/// A position in a configuration file, which is displayed as `config.toml:12`.
#[derive(Debug)]
pub(super) struct ConfigLocation {
    pub path: PathBuf,
    /// `None` if the error concerns the whole file.
    pub line_number: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ConfigErrorKind {
    #[error("cannot be read: {0}.")]
    Unreadable(#[source] std::io::Error),
    #[error("{message}.{hint}")]
    Syntax { message: String, hint: String },
    /// A key is unknown, or a value has the wrong type.
    #[error("{message}")]
    Schema { message: String },
    #[error("`staging.include` accepts only relative paths inside the project; received `{}`.", .path.display())]
    IncludeOutsideProject { path: PathBuf },
    #[error("unknown agent `{name}`. {hint}")]
    UnknownAgent { name: String, hint: String },
    #[error("there is no route `{name}`. {hint}")]
    UnknownRoute { name: String, hint: String },
    #[error("`profile` applies only to a custom agent, and must name a built-in agent: {}.", .known_agents.join(", "))]
    InvalidProfile { known_agents: Vec<String> },
    #[error(
        "`provider` and `tools` require the Copilot profile. Remove both keys, or add profile = \"copilot\"."
    )]
    CopilotOnlyKey,
    #[error("`{name}` is not an optional Copilot tool. {hint}")]
    UnknownOptionalTool { name: String, hint: String },
    #[error(
        "`approval_mode` cannot be set, because the profile `{profile}` selects the mode. Remove the key."
    )]
    FixedApprovalMode { profile: String },
    #[error(
        "`{key}` of agent `{agent}` is empty. Specify an ID that the agent advertises, or remove the key."
    )]
    EmptyId { key: &'static str, agent: String },
    #[error("{table_kind} `{name}` needs a program, as in command = [\"my-{table_kind}\", \"--flag\"].")]
    MissingProgram { table_kind: &'static str, name: String },
    #[error(
        "`{name}` is not the name of a variable. An environment variable's name must not be empty or `*`, or contain `=` or a space."
    )]
    InvalidVariableName { name: String },
    #[error("`{name}` must be an exact name of 1 to 64 letters, digits, `_`, `-` or `.`.")]
    InvalidToolName { name: String },
    #[error("The server name `supervisor` is reserved for the built-in server. Choose another name.")]
    ReservedServerName,
    #[error(
        "a server requires either a program, as in command = [\"my-server\"], or a URL, as in url = \"https://example.com/mcp\", and not both."
    )]
    AmbiguousTransport,
    #[error(
        "`env` and `pass_env` apply only to a server with `command`. With `url`, write ${{NAME}} in `headers`."
    )]
    EnvironmentWithUrl,
    #[error("`headers` applies only to a server with `url`. With `command`, use `env` or `pass_env`.")]
    HeadersWithoutUrl,
    #[error(
        "`headers` must be a table of strings, as in headers = {{ Authorization = \"Bearer ${{TOKEN}}\" }}."
    )]
    InvalidHeaders,
    #[error("server `{name}`: {message}.")]
    InvalidTemplate { name: String, message: String },
    #[error("a server requires the list of its tools that agents may call, as in tools = [\"search\"].")]
    MissingServerTools,
}

impl fmt::Display for ConfigLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.path.display())?;
        match self.line_number {
            Some(line_number) => write!(formatter, ":{line_number}"),
            None => Ok(()),
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Code::InvalidArgument.error(error.to_string())
    }
}
