//! Selects the settings of a user's repository that are safe to reuse in another git directory.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::git::Repository;

/// Settings that identify the committer or control how paths and contents are compared. None runs a program.
const SAFE_SETTINGS_PATTERN: &str = "^(user\\.(name|email)|core\\.(autocrlf|safecrlf|eol|checkroundtripencoding|\
    filemode|symlinks|trustctime|checkstat|ignorecase|precomposeunicode|protecthfs|protectntfs|\
    excludesfile|attributesfile))$";

const PROMISOR_SETTINGS_PATTERN: &str = r"^(extensions\.partialclone|remote\..*\.(promisor|url))$";

impl Repository {
    /// Returns the keys that match `key_pattern` with their values, in increasing order of precedence.
    pub(super) fn list_settings(&self, key_pattern: &str) -> io::Result<Vec<(String, String)>> {
        let listing =
            self.run_optional_query(&["config", "-z", "--get-regexp", key_pattern])?.unwrap_or_default();
        // A key without a value is a boolean that is true.
        let settings =
            listing.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
        Ok(settings.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Returns the settings that match `SAFE_SETTINGS_PATTERN`, in the syntax of a configuration file.
    pub(super) fn export_settings(&self) -> io::Result<String> {
        let settings = self.list_settings(SAFE_SETTINGS_PATTERN)?;
        Ok(settings.iter().map(|(key, value)| format_setting(key, value)).collect())
    }

    /// Returns the URLs from which a partial clone fetches missing objects. Empty for a full clone.
    pub(super) fn list_promisor_urls(&self) -> io::Result<Vec<String>> {
        let settings = self.list_settings(PROMISOR_SETTINGS_PATTERN)?;
        let is_promisor = |remote: &str| {
            settings.iter().any(|(key, value)| match key.as_str() {
                "extensions.partialclone" => value == remote,
                _ => *key == format!("remote.{remote}.promisor") && value != "false",
            })
        };
        let mut urls = Vec::new();
        for (key, url) in &settings {
            if key.strip_prefix("remote.").and_then(|rest| rest.strip_suffix(".url")).is_some_and(is_promisor)
            {
                // A URL without a colon is a path, which is relative to the work tree.
                let is_path = !url.contains(':');
                urls.push(if is_path { self.work_tree.join(url).display().to_string() } else { url.clone() });
            }
        }
        Ok(urls)
    }
}

/// Formats remotes that only supply missing objects: they have no refspec, and a push to them fails.
pub(super) fn format_promisor_remotes(urls: impl IntoIterator<Item = String>) -> String {
    let mut config = String::new();
    for (index, url) in urls.into_iter().enumerate() {
        for (name, value) in [("url", url.as_str()), ("promisor", "true"), ("pushurl", "/dev/null")] {
            config += &format_setting(&format!("remote.promisor-{index}.{name}"), value);
        }
    }
    config
}

/// Removes the password from `url`, and from an HTTP URL also the user name, which can be a token.
pub(super) fn strip_credentials(url: String) -> String {
    let Some(mut parsed) = url::Url::parse(&url).ok().filter(url::Url::has_host) else { return url };
    // `set_password` and `set_username` fail only for a URL that cannot contain credentials.
    _ = parsed.set_password(None);
    if parsed.scheme().starts_with("http") {
        _ = parsed.set_username("");
    }
    parsed.into()
}

/// Formats one entry of a configuration file. `key` is `section.name` or `section.subsection.name`.
pub(super) fn format_setting(key: &str, value: &str) -> String {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    match section.split_once('.') {
        Some((section, subsection)) => format!("[{section} \"{subsection}\"]\n{name} = \"{value}\"\n"),
        None => format!("[{section}]\n{name} = \"{value}\"\n"),
    }
}

/// Appends `text` to a configuration or attributes file, on a new line.
pub(super) fn append_lines(path: &Path, text: &str) -> io::Result<()> {
    File::options().append(true).create(true).open(path)?.write_all(format!("\n{text}").as_bytes())
}
