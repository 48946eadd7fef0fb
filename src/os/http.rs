//! TLS setup, and validation of configured URLs and headers, for the HTTP clients.
//!
//! No error quotes a URL or a header value, which may contain a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reqwest::Certificate;
use reqwest::header::{HeaderName, HeaderValue};
use url::Url;

use super::variables;

/// Headers that only the transport may set.
const RESERVED_HEADERS: [&str; 4] =
    ["content-length", "transfer-encoding", "mcp-session-id", "mcp-protocol-version"];

/// Installs the process-wide TLS provider. Call this before building a client.
pub(crate) fn install_crypto_provider() {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is much smaller than aws-lc")]
    let provider = rustls::crypto::ring::default_provider();
    // `install_default` fails only if the process already has a provider, which is then used.
    _ = provider.install_default();
}

/// Reads the PEM file at `path`, which is the value of the environment variable `variable`.
pub(crate) fn read_certificates(variable: &str, path: &Path) -> Result<Vec<Certificate>, String> {
    let format_error = |cause: String| format!("cannot load {variable} ({}): {cause}", path.display());
    let pem = std::fs::read(path).map_err(|error| format_error(error.to_string()))?;
    Certificate::from_pem_bundle(&pem).map_err(|error| format_error(format_error_chain(&error)))
}

pub(crate) fn format_error_chain(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", format_error_chain(source)),
        None => error.to_string(),
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        Ok(_) => Err("`url` must start with http:// or https://".into()),
        Err(error) => Err(format!("`url` is not an absolute http:// or https:// URL: {error}")),
    }
}

pub(crate) fn parse_header_value(name: &str, text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_str(text.trim())
        .map_err(|_| format!("header `{name}` must not contain a line break or another control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(crate) fn parse_header_name(name: &str) -> Result<HeaderName, String> {
    let parsed = HeaderName::try_from(name)
        .map_err(|_| "a key of `headers` is not a valid header name; expected a name such as `X-Api-Key`")?;
    if RESERVED_HEADERS.contains(&parsed.as_str()) {
        return Err(format!("header `{name}` is set by the transport; remove it from `headers`"));
    }
    Ok(parsed)
}

/// Validates `url` and `headers` before expansion, and returns the variables that they refer to.
pub(crate) fn validate_templates(
    url: &str,
    headers: &BTreeMap<String, String>,
) -> Result<Vec<String>, String> {
    let mut variable_names = variables::list_references(url).map_err(|error| format!("`url` {error}"))?;
    if variable_names.is_empty() {
        parse_url(url)?;
    }
    let mut header_names = BTreeSet::new();
    for (name, template) in headers {
        if !header_names.insert(parse_header_name(name)?.to_string()) {
            return Err(format!("header `{name}` is set twice; header names are case-insensitive"));
        }
        parse_header_value(name, template)?;
        variable_names.extend(
            variables::list_references(template).map_err(|error| format!("header `{name}` {error}"))?,
        );
    }
    variable_names.sort();
    variable_names.dedup();
    Ok(variable_names)
}
