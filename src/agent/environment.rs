//! Selects the environment variables that an agent receives. Other host variables are not inherited.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::api::{Code, Result};
use crate::config::AgentSettings;
use crate::text;

/// The variables that every agent receives. An entry that ends in `*` is a prefix.
const DEFAULT_VARIABLES: &[&str] = &[
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "SSL_CERT_*",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_SYSTEM_CA",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
    "RUSTC_WRAPPER",
    "NVM_DIR",
    "NVM_BIN",
    "NVM_INC",
    "VOLTA_HOME",
    "PNPM_HOME",
    "BUN_INSTALL",
    "FNM_DIR",
    "FNM_MULTISHELL_PATH",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "RBENV_ROOT",
    "GEM_HOME",
    "GEM_PATH",
    "GOPATH",
    "GOROOT",
    "GOBIN",
    "GOCACHE",
    "GOMODCACHE",
    "GOFLAGS",
    "GOPROXY",
    "GOPRIVATE",
    "GONOSUMDB",
    "GOTOOLCHAIN",
    "JAVA_HOME",
    "MAVEN_HOME",
    "M2_HOME",
    "GRADLE_HOME",
    "GRADLE_USER_HOME",
    "SDKMAN_DIR",
    "ANDROID_HOME",
    "DOTNET_ROOT",
    "CC",
    "CXX",
    "PKG_CONFIG_PATH",
    "SDKROOT",
    "DEVELOPER_DIR",
];

/// The variables that the supervisor itself reads, and common matches of `DEFAULT_VARIABLES` prefixes.
const SUPERVISOR_VARIABLES: &[&str] = &[
    "COPILOT_SUPERVISOR_LOG",
    "OTEL_*",
    "COPILOT_COUNTERPART_LEAD_FAMILY",
    "LC_ALL",
    "LC_CTYPE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// A variable is secret if a word in its name has one of these suffixes and is not in `NON_SECRET_WORDS`.
const SECRET_NAME_SUFFIXES: &[&str] = &[
    "TOKEN",
    "KEY",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "PASS",
    "PWD",
    "CREDENTIAL",
    "CREDENTIALS",
    "AUTH",
    "COOKIE",
    "HEADERS",
];
/// Words that indicate a secret only as an exact match, because they are common suffixes.
const SECRET_WORDS: &[&str] = &["PAT", "PW", "BEARER"];
const NON_SECRET_WORDS: &[&str] = &["BYPASS", "COMPASS", "ASKPASS"];
/// Maximum length of a value that is classified as a non-secret setting.
const MAX_SETTING_BYTES: usize = 18;
/// Minimum length of a masked value. Masking shorter values would corrupt ordinary text.
const MIN_SECRET_BYTES: usize = 6;

#[derive(Clone, Default)]
pub(crate) struct Environment(BTreeMap<String, OsString>);

impl Environment {
    pub(crate) fn from_current_process() -> Self {
        Self(
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect(),
        )
    }

    /// Selects the default variables, `profile_variables` and `settings.pass_env`, and adds `settings.env`.
    pub(super) fn build_agent_environment(
        &self,
        profile_variables: &[&str],
        settings: &AgentSettings,
    ) -> Self {
        let mut patterns = [DEFAULT_VARIABLES, profile_variables].concat();
        patterns.extend(settings.pass_env.iter().map(String::as_str));
        let mut environment = Self::default();
        for (name, value) in &self.0 {
            if patterns.iter().any(|pattern| matches_pattern(pattern, name)) {
                environment.set_variable(name, value);
            }
        }
        for (name, value) in &settings.env {
            environment.set_variable(name, value);
        }
        environment
    }

    /// Lists, sorted, the default variables and `extra_patterns` for a host that forwards only exact names.
    /// A prefix pattern is replaced by the variables that currently match it.
    pub(crate) fn list_forwarded_names<'a>(
        &self,
        extra_patterns: impl Iterator<Item = &'a str>,
    ) -> Vec<String> {
        let mut names = BTreeSet::new();
        for pattern in extra_patterns.chain([DEFAULT_VARIABLES, SUPERVISOR_VARIABLES].concat()) {
            if pattern.ends_with('*') {
                names.extend(self.0.keys().filter(|name| matches_pattern(pattern, name)).cloned());
            } else {
                names.insert(pattern.to_owned());
            }
        }
        names.into_iter().collect()
    }

    /// Lists the values to mask: values of variables with secret names, passwords in URLs, and values of
    /// variables that match `pass_env_patterns`, except existing paths and plain settings.
    pub(super) fn list_secrets(&self, pass_env_patterns: &[String]) -> Vec<String> {
        let mut secrets = Vec::new();
        for (name, value) in &self.0 {
            let Some(value) = value.to_str() else { continue };
            let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
            let is_passed_explicitly = pass_env_patterns.iter().any(|pattern| matches_pattern(pattern, name));
            if !is_path && (is_secret_name(name) || (is_passed_explicitly && !is_plain_setting(value))) {
                secrets.push(value);
                // Each value in a list of headers can also appear in output by itself.
                if name.ends_with("HEADERS") {
                    secrets.extend(value.lines().filter_map(|line| line.rsplit([' ', ':']).next()));
                }
            }
            if let Some(userinfo) = parse_url_userinfo(value) {
                let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
                // Some services accept a token as the user name.
                if text::is_high_entropy(user) {
                    secrets.push(user);
                }
                secrets.push(password);
            }
        }
        secrets
            .into_iter()
            .map(str::trim)
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
            .map(Into::into)
            .collect()
    }

    /// Returns `None` if the variable is unset or empty.
    pub(crate) fn get_variable(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn get_home_directory(&self) -> Option<PathBuf> {
        self.get_variable("HOME").map(PathBuf::from)
    }

    /// Returns the path in the variable `name`, or else `default_directory` below the home directory.
    pub(super) fn find_directory(&self, name: &str, default_directory: &str) -> Option<PathBuf> {
        match self.get_variable(name) {
            Some(value) => Some(value.into()),
            None => Some(self.get_home_directory()?.join(default_directory)),
        }
    }

    pub(super) fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub(super) fn remove_variable(&mut self, name: &str) -> Option<OsString> {
        self.0.remove(name)
    }

    /// Removes the variable `name`, parses it as a JSON object, and returns the members in `allowed_keys`.
    pub(super) fn take_settings(&mut self, name: &str, allowed_keys: &[&str]) -> Result<Map<String, Value>> {
        let Some(text) = self.remove_variable(name).filter(|text| !text.is_empty()) else {
            return Ok(Map::new());
        };
        let mut settings: Map<String, Value> =
            serde_json::from_slice(text.as_encoded_bytes()).map_err(|_| {
                Code::AgentUnavailable
                    .error(format!("The environment variable {name} must contain a JSON object."))
            })?;
        settings.retain(|key, _| allowed_keys.contains(&key.as_str()));
        Ok(settings)
    }

    pub(crate) fn iter_variables(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.0.iter()
    }
}

fn matches_pattern(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
}

/// Returns the text between `://` and `@`, if `value` is a URL with userinfo.
fn parse_url_userinfo(value: &str) -> Option<&str> {
    let authority = value.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0)
}

pub(crate) fn is_secret_name(name: &str) -> bool {
    name.to_uppercase().split('_').any(|word| {
        let has_secret_suffix = SECRET_NAME_SUFFIXES.iter().any(|suffix| word.ends_with(suffix));
        SECRET_WORDS.contains(&word) || (has_secret_suffix && !NON_SECRET_WORDS.contains(&word))
    })
}

/// Whether `value` consists of a few words and short numbers, like the name of a region or a model.
pub(crate) fn is_plain_setting(value: &str) -> bool {
    let is_plain = |part: &str| match part.len() {
        0..=4 => part.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        5..12 => part.bytes().all(|byte| byte.is_ascii_lowercase()),
        _ => false,
    };
    value.len() <= MAX_SETTING_BYTES
        && value.split(['-', '_', '.']).all(is_plain)
        && !text::is_high_entropy(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_variable_secrets(name: &str, value: &str) -> Vec<String> {
        Environment([(name.into(), value.into())].into()).list_secrets(&["MY_*".into()])
    }

    #[test]
    fn list_secrets_includes_any_value_when_name_is_secret() {
        for name in ["DB_PASS", "SSHPASS", "DB_PWD", "GH_PAT", "GPG_PASSPHRASE", "api_key"] {
            assert_eq!(list_variable_secrets(name, "swordfish"), ["swordfish"], "{name}");
        }
        for name in ["PROXY_BYPASS", "GIT_ASKPASS", "NODE_COMPAT", "GOPATH"] {
            assert!(list_variable_secrets(name, "swordfish").is_empty(), "{name}");
        }
    }

    #[test]
    fn list_secrets_includes_pass_env_values_except_plain_settings() {
        for value in
            ["us-east-1", "ap-southeast-2", "gpt-4.1", "gpt-4o-mini", "claude-sonnet-4.5", "production"]
        {
            assert!(list_variable_secrets("MY_VALUE", value).is_empty(), "{value}");
        }
        for value in ["Zx81kq0Plm42", "hunter2", "48151623", "a3f9-77c1-0b2e", "correct-horse-battery-staple"]
        {
            assert_eq!(list_variable_secrets("MY_VALUE", value), [value]);
        }
    }

    #[test]
    fn list_secrets_extracts_password_or_token_from_url() {
        assert!(list_variable_secrets("DSN", "postgres://postgres@localhost/app").is_empty());
        assert_eq!(
            list_variable_secrets("DSN", "postgres://postgres:sword:fish@localhost/app"),
            ["sword:fish"]
        );
        assert_eq!(
            list_variable_secrets("DSN", "https://0f3a9c77d1e2b4a5@localhost/1"),
            ["0f3a9c77d1e2b4a5"]
        );
    }
}
