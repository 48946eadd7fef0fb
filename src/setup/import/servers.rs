//! Converts a host's MCP server definition to an `[mcp_servers.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use super::document::SourceTable;
use super::imported_config::{ImportOrigin, ImportedConfig};
use super::secrets;
use crate::api::{Result, ToolSpec};
use crate::config::ServerSettings;
use crate::os::{http, variables};
use crate::setup::PROGRAM_NAME;

/// Keys by which a host obtains a server's credentials at run time.
const DYNAMIC_CREDENTIAL_KEYS: [&str; 5] =
    ["oauth", "oauth_resource", "scopes", "headersHelper", "http_headers_helper"];
const AUTHENTICATION_SCHEMES: [&str; 4] = ["Bearer", "Basic", "Token", "ApiKey"];

pub(super) struct ImportedServer {
    pub origin: ImportOrigin,
    pub name: String,
    pub command: Vec<String>,
    pub tools: BTreeSet<String>,
    pub pass_env: BTreeSet<String>,
    env: BTreeMap<String, String>,
    /// `None` for a stdio server.
    url: Option<String>,
    headers: BTreeMap<String, String>,
}

/// Normalizes `name` as both hosts do in the names of a server's tools.
pub(super) fn normalize_server_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
}

impl ImportedServer {
    /// Removes the keys that both hosts share from `table`. Returns `None` if the server is skipped.
    pub(super) fn read_server(
        name: &str,
        table: &mut SourceTable,
        imported: &mut ImportedConfig,
    ) -> Result<Option<Self>> {
        let origin = ImportOrigin::new(&table.file, &format!("server {name}"));
        let name = normalize_server_name(name);
        let program = table.take_string("command")?.unwrap_or_default();
        let arguments = table.take_strings("args")?;
        let is_supervisor = Path::new(&program).ends_with(PROGRAM_NAME);
        let is_http = program.is_empty();
        let url = if is_http { read_url(table)? } else { None };
        let command = if is_http { Vec::new() } else { [vec![program], arguments].concat() };
        let transport = table.take_keyword("type")?;
        let is_supported = match transport.as_deref() {
            None => !is_http || url.is_some(),
            Some("stdio") => !is_http,
            Some("http" | "streamable-http") => url.is_some(),
            Some(_) => false,
        };
        let skip_conditions = [
            (table.take_value("enabled", "true or false")? == Some(false), "The server is disabled."),
            (!is_supported, "Only stdio and Streamable HTTP servers are supported."),
            (
                url.as_deref().is_some_and(secrets::is_secret_url),
                "The server's URL may hold a secret. Add the server manually, with `${NAME}` in place of the secret.",
            ),
            (
                is_http && has_any_key(table, &DYNAMIC_CREDENTIAL_KEYS)?,
                "OAuth and header helpers are not supported. Add the server manually, with a token in `headers`.",
            ),
            (is_supervisor, "The server is this program."),
            (
                name == "supervisor" || !ToolSpec::is_valid_name(&name),
                "The server's name is reserved or invalid. Add the server under another name.",
            ),
            (
                table.take_string("cwd")?.is_some_and(|directory| directory != "."),
                "A server always runs in the workspace.",
            ),
            (
                secrets::find_secret_index(&command).is_some(),
                "The server's arguments may contain a secret. Add the server manually, with the secret in `pass_env`.",
            ),
            (
                command.iter().any(|word| word.contains("${")),
                "Environment variables in a server's command are not expanded.",
            ),
        ];
        if let Some((_, reason)) = skip_conditions.iter().find(|(is_met, _)| *is_met) {
            imported.skipped.push(origin.build_note(*reason));
            return Ok(None);
        }
        let mut server = Self {
            origin,
            name,
            command,
            tools: BTreeSet::new(),
            pass_env: BTreeSet::new(),
            env: BTreeMap::new(),
            url,
            headers: BTreeMap::new(),
        };
        if let Some(url) = &server.url {
            server.headers = read_headers(table)?;
            if let Err(error) = http::validate_templates(url, &server.headers) {
                imported.skipped.push(server.origin.build_note(format!("The server is invalid: {error}.")));
                return Ok(None);
            }
            server.replace_secret_headers(imported);
            return Ok(Some(server));
        }
        let environment: Option<BTreeMap<String, Value>> =
            table.take_value("env", "a table of environment variables")?;
        for (name, value) in environment.unwrap_or_default() {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            if secrets::is_plain_variable(&name, &value) && variables::is_valid_name(&name) {
                server.env.insert(name, value);
            } else if server.add_passed_variable(&name, imported) && value != format!("${{{name}}}") {
                let reason = format!(
                    "The value of {name} is not copied. Set the variable in the supervisor's environment."
                );
                imported.notes.push(server.origin.build_note(reason));
            }
        }
        Ok(Some(server))
    }

    /// Whether `configured` starts the same program, or connects to the same URL.
    pub(super) fn is_same_server(&self, configured: &ServerSettings) -> bool {
        self.command == configured.program.command && self.url == configured.url
    }

    /// Replaces each header value that may be a secret by a reference to a variable.
    fn replace_secret_headers(&mut self, imported: &mut ImportedConfig) {
        for (name, template) in &mut self.headers {
            let (scheme, credentials) = split_scheme(template);
            if secrets::is_secret_header(name, credentials) {
                let variable = format!("MCP_{}_{name}", self.name)
                    .replace(|character: char| !character.is_ascii_alphanumeric(), "_")
                    .to_uppercase();
                *template = format!("{scheme}${{{variable}}}");
                imported.notes.push(self.origin.build_note(format!(
                    "The value of header {name} is not copied; it is now `{template}`. Set {variable} in the supervisor's environment."
                )));
            }
        }
    }

    /// Adds `name` to `pass_env`. Returns `false` if it is not a valid environment variable name.
    pub(super) fn add_passed_variable(&mut self, name: &str, imported: &mut ImportedConfig) -> bool {
        if !variables::is_valid_name(name) {
            imported
                .skipped
                .push(self.origin.build_note("An environment variable of the server has an invalid name."));
            return false;
        }
        self.pass_env.insert(name.into());
        true
    }

    pub(super) fn format_table_header(&self) -> String {
        format!("[mcp_servers.{}]", self.name)
    }

    pub(super) fn to_toml(&self) -> String {
        let to_toml_array =
            |words: Vec<&String>| toml::Value::from(words.into_iter().cloned().collect::<Vec<_>>());
        let tools = format!("tools = {}", to_toml_array(self.tools.iter().collect()));
        if let Some(url) = &self.url {
            let mut lines =
                vec![self.format_table_header(), format!("url = {}", toml::Value::from(url.as_str())), tools];
            if !self.headers.is_empty() {
                lines.push(format!("headers = {}", toml::Value::from(self.headers.clone())));
            }
            return lines.join("\n");
        }
        let mut lines = vec![
            self.format_table_header(),
            format!("command = {}", to_toml_array(self.command.iter().collect())),
            tools,
        ];
        if !self.env.is_empty() {
            lines.push(format!("env = {}", toml::Value::from(self.env.clone())));
        }
        if !self.pass_env.is_empty() {
            lines.push(format!("pass_env = {}", to_toml_array(self.pass_env.iter().collect())));
        }
        lines.join("\n")
    }
}

fn has_any_key(table: &mut SourceTable, keys: &[&str]) -> Result<bool> {
    for key in keys {
        if table.take_value::<Value>(key, "any value")?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reads `url`. Claude Code and the supervisor expand environment variables in it; Codex does not.
fn read_url(table: &mut SourceTable) -> Result<Option<String>> {
    let url = table.take_string("url")?;
    Ok(if table.file.ends_with(".toml") { url.as_deref().map(variables::escape_literal) } else { url })
}

/// Reads Claude Code's `headers`, and Codex's three keys in ascending order of precedence.
fn read_headers(table: &mut SourceTable) -> Result<BTreeMap<String, String>> {
    let mut read_strings = |key| -> Result<BTreeMap<String, String>> {
        Ok(table.take_value(key, "a table of strings")?.unwrap_or_default())
    };
    let mut headers = read_strings("headers")?;
    let mut set_header = |name: String, template: String| {
        headers.retain(|existing, _| !existing.eq_ignore_ascii_case(&name));
        headers.insert(name, template);
    };
    for (name, value) in read_strings("http_headers")? {
        set_header(name, variables::escape_literal(&value));
    }
    // Codex omits an `env_http_headers` entry if its environment variable is unset.
    for (name, variable) in read_strings("env_http_headers")? {
        set_header(name, format!("${{{variable}:-}}"));
    }
    if let Some(variable) = table.take_string("bearer_token_env_var")? {
        set_header("Authorization".into(), format!("Bearer ${{{variable}}}"));
    }
    Ok(headers)
}

/// Splits a header value after an authentication scheme and its space. An absent scheme is an empty string.
fn split_scheme(value: &str) -> (&str, &str) {
    match value.split_once(' ') {
        Some((scheme, _))
            if AUTHENTICATION_SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme)) =>
        {
            value.split_at(scheme.len() + 1)
        }
        _ => ("", value),
    }
}
