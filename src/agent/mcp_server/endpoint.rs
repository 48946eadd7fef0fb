//! The URL and headers of an HTTP MCP server after variable expansion, and the secrets in them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{AUTHORIZATION, HeaderMap, PROXY_AUTHORIZATION};
use serde_json::Value;
use url::Url;

use crate::agent::{Environment, is_plain_setting, is_secret_name};
use crate::os::{http, variables};
use crate::text;

/// Minimum length of a redacted value. Redacting shorter values would corrupt ordinary text.
const MIN_SECRET_BYTES: usize = 6;

pub(in crate::agent) struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
    /// The secrets by descending length, so that a secret containing a shorter secret is fully redacted.
    pub secrets: Vec<String>,
}

impl Endpoint {
    pub(crate) fn from_templates(
        url_template: &str,
        header_templates: &BTreeMap<String, String>,
        environment: &Environment,
    ) -> Result<Self, String> {
        let mut secrets = Vec::new();
        let mut expand_template = |template: &str, is_secret: fn(&str) -> bool| {
            variables::expand_references(template, |name| {
                let value = environment.get_variable(name)?.to_string_lossy().trim().to_owned();
                if is_secret_name(name) || is_secret(&value) {
                    secrets.push(value.clone());
                }
                Some(value)
            })
        };
        let url = expand_template(url_template, contains_token).map_err(|error| format!("`url` {error}"))?;
        let url = http::parse_url(&url)?;
        let mut headers = HeaderMap::new();
        for (name, template) in header_templates {
            let value = expand_template(template, |value| !is_plain_setting(value))
                .map_err(|error| format!("header `{name}` {error}"))?;
            let value = http::parse_header_value(name, &value)?;
            if !value.is_empty() {
                headers.insert(http::parse_header_name(name)?, value);
            }
        }
        secrets.extend(list_url_secrets(&url));
        secrets.extend(list_header_secrets(&headers));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self { url, headers, secrets })
    }

    /// Servers echo credentials, for example in authentication errors. `Masker` is not used because it also
    /// replaces text that only resembles a token, and the agent needs tool results unchanged otherwise.
    pub(crate) fn redact_text(&self, text: &mut String) {
        for secret in &self.secrets {
            if text.contains(secret) {
                *text = text.replace(secret, "[secret]");
            }
        }
    }

    pub(crate) fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact_text(text),
            Value::Array(items) => {
                for item in items {
                    self.redact_json(item);
                }
            }
            Value::Object(members) => {
                for (mut name, mut member) in std::mem::take(members) {
                    self.redact_text(&mut name);
                    self.redact_json(&mut member);
                    members.insert(name, member);
                }
            }
            _ => {}
        }
    }
}

fn list_url_secrets(url: &Url) -> Vec<String> {
    let mut secrets = list_userinfo_secrets(url);
    secrets.extend(url.path().split('/').filter(|segment| contains_token(segment)).map(String::from));
    for (name, value) in url.query_pairs() {
        if is_secret_name(&name.replace('-', "_")) || contains_token(&value) {
            secrets.push(value.into_owned());
        }
    }
    secrets
}

/// The client decodes the URL's credentials and sends them as `Authorization: Basic`, so a server can echo
/// the credentials in decoded or Base64 form.
fn list_userinfo_secrets(url: &Url) -> Vec<String> {
    if url.username().is_empty() && url.password().is_none() {
        return Vec::new();
    }
    let encoded_password = url.password().unwrap_or_default();
    let username = decode_percent_escapes(url.username());
    let password = decode_percent_escapes(encoded_password);
    let mut secrets = vec![BASE64_STANDARD.encode(format!("{username}:{password}")), encoded_password.into()];
    // Without a password, the username is the credential.
    secrets.push(if password.is_empty() { username } else { password });
    secrets
}

fn decode_percent_escapes(text: &str) -> String {
    // Escape the characters that are special in `application/x-www-form-urlencoded` before decoding.
    let escaped_text = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(escaped_text.as_bytes()).map(|(name, _)| name).collect()
}

fn list_header_secrets(headers: &HeaderMap) -> Vec<String> {
    let mut secrets = Vec::new();
    for (name, value) in headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        let is_credential = [AUTHORIZATION, PROXY_AUTHORIZATION].contains(name)
            || is_secret_name(&name.as_str().replace('-', "_"));
        let has_digit = value.contains(|character: char| character.is_ascii_digit());
        if is_credential || text::is_high_entropy(&value) || (has_digit && !is_plain_setting(&value)) {
            // The credentials can appear without their scheme, such as `Bearer`.
            secrets.extend(value.split_once(' ').map(|(_, credentials)| credentials.trim().to_owned()));
            secrets.push(value.into_owned());
        }
    }
    secrets
}

fn contains_token(value: &str) -> bool {
    value.split(['/', '.', ':']).any(text::is_high_entropy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact_for_url(url: &str, text: &str) -> String {
        let endpoint = Endpoint::from_templates(url, &BTreeMap::new(), &Environment::default()).unwrap();
        let mut text = text.to_owned();
        endpoint.redact_text(&mut text);
        text
    }

    #[test]
    fn url_credentials_are_redacted_in_every_form() {
        let basic_credentials = BASE64_STANDARD.encode("alice:sword@fish+1");
        let text = format!("alice sword%40fish+1 sword@fish+1 Basic {basic_credentials}");
        assert_eq!(
            redact_for_url("https://alice:sword%40fish+1@example.test/mcp", &text),
            "alice [secret] [secret] Basic [secret]"
        );
        assert_eq!(redact_for_url("https://swordfish@example.test/mcp", "bad swordfish"), "bad [secret]");
    }
}
