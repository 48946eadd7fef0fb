//! Recognizes files that have the name of a secret file but contain no secret.
//!
//! Only formats that can be fully parsed qualify. Any other file is assumed to be secret.

use std::path::Path;

use crate::api::limits;
use crate::os::files;
use crate::secrets::secret_files;
use crate::text;

const MAX_FILE_BYTES: usize = limits::MIB;

const PUBLIC_PEM_LABELS: [&str; 9] = [
    "CERTIFICATE",
    "TRUSTED CERTIFICATE",
    "CERTIFICATE REQUEST",
    "NEW CERTIFICATE REQUEST",
    "X509 CRL",
    "PUBLIC KEY",
    "RSA PUBLIC KEY",
    "DH PARAMETERS",
    "EC PARAMETERS",
];

const CREDENTIAL_KEYWORDS: [&str; 8] =
    ["_auth", "token", "passw", "passphrase", "secret", "credential", "private", "otp="];

/// Maximum length of a base64 sequence outside a PEM block that is accepted as descriptive text.
const MAX_WORD_BYTES: usize = 31;

/// Returns whether the regular file at `relative_path` below `project` is known to contain no secret.
pub(super) fn is_public_file(project: &Path, relative_path: &Path) -> bool {
    let path = project.join(relative_path);
    let is_in_secret_directory =
        relative_path.parent().is_some_and(|parent| secret_files::is_secret(parent, true));
    if is_in_secret_directory || path.is_symlink() {
        return false;
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    files::read_text(&path, MAX_FILE_BYTES).is_ok_and(|content| is_public_text(&name, &content))
}

fn is_public_text(file_name: &str, content: &str) -> bool {
    match file_name.rsplit('.').next() {
        Some("pem" | "key") => is_public_pem(content),
        Some("npmrc" | "pypirc") => content.lines().all(is_public_setting),
        _ => content.trim().is_empty(),
    }
}

fn is_public_pem(content: &str) -> bool {
    let is_base64 = |character: char| character.is_ascii_alphanumeric() || "+/".contains(character);
    let mut has_block = false;
    let mut is_in_block = false;
    for line in content.lines().map(str::trim) {
        let is_public = if let Some(label) = line.strip_prefix("-----BEGIN ") {
            has_block = true;
            is_in_block = true;
            label.strip_suffix("-----").is_some_and(|label| PUBLIC_PEM_LABELS.contains(&label))
        } else if let Some(label) = line.strip_prefix("-----END ") {
            is_in_block = false;
            PUBLIC_PEM_LABELS.contains(&label.trim_end_matches('-'))
        } else if is_in_block {
            line.trim_end_matches('=').chars().all(is_base64)
        } else {
            // The comments of a CA bundle contain serial numbers and checksums.
            let is_description = |word: &str| {
                word.len() <= MAX_WORD_BYTES
                    || (line.starts_with('#') && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
            };
            !contains_credential_keyword(line)
                && line.split(|character| !is_base64(character)).all(is_description)
        };
        if !is_public {
            return false;
        }
    }
    has_block || content.trim().is_empty()
}

/// Checks one line of an INI file. A comment is checked too, because it can be a disabled setting.
fn is_public_setting(line: &str) -> bool {
    let line = line.trim();
    let (key, value) = line.split_once('=').or_else(|| line.split_once(": ")).unwrap_or((line, ""));
    let value = value.trim().trim_matches(['"', '\'']);
    let is_variable_reference = value
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'))
        .is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_?".contains(&byte)));
    let has_url_credentials = line.split_once("//").is_some_and(|(_, rest)| {
        rest.contains('?') || rest.split('/').next().is_some_and(|authority| authority.contains('@'))
    });
    if has_url_credentials || key.split([' ', '/', ':']).any(text::is_high_entropy) {
        return false;
    }
    if is_variable_reference || ["true", "false"].contains(&value) {
        return true;
    }
    let is_prose = line.starts_with(['#', ';']) && !line.contains(['=', ':']);
    let is_credential = contains_credential_keyword(line) || key.trim_end().to_lowercase().ends_with("key");
    (is_prose || !is_credential) && !value.split([' ', '/', ':']).any(text::is_high_entropy)
}

fn contains_credential_keyword(line: &str) -> bool {
    let line = line.to_lowercase();
    CREDENTIAL_KEYWORDS.iter().any(|keyword| line.contains(keyword))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_pem(label: &str) -> String {
        format!(
            "-----BEGIN {label}-----\nMIIBszCCAVmgAwIBAgIUQk5e+/Zx0aW9uMB4XDTI0MDEwMTAwMDAw==\n-----END {label}-----\n"
        )
    }

    #[test]
    fn npmrc_is_public_only_without_credentials() {
        let public_lines = [
            "engine-strict=true",
            "registry=https://registry.npmjs.org/",
            "@acme:registry = https://npm.pkg.github.com",
            "//registry.npmjs.org/:_authToken=${NPM_TOKEN}",
            "public-hoist-pattern[]=*eslint*",
            "# Never commit a token here",
        ];
        let secret_lines = [
            "token",
            "//registry.npmjs.org/:_authToken=abc",
            "; //host/:_password=abc",
            "# password: abc",
            "_auth=${NAME:-abc}",
            "key=abc",
            "registry=https://user:abc@host/",
            "registry=https://host/?access=abc",
            "registry=https://npm.fury.io/x7Kq2mP9zR4t/acme/",
            "# npm_0123456789abcdefghijklmnopqrstuvwxyz",
        ];
        assert!(is_public_text(".npmrc", &public_lines.join("\n")));
        for line in secret_lines {
            assert!(!is_public_text(".npmrc", &format!("fund=false\n{line}\n")), "{line}");
        }
    }

    #[test]
    fn pem_is_public_only_with_public_blocks() {
        let certificate = format_pem("CERTIFICATE");
        let bundle =
            format!("# Serial: {}\nExample Root CA\n====\n{certificate}{certificate}", "1".repeat(40));
        assert!(is_public_text("ca.pem", &bundle));
        assert!(is_public_text("jwt.key", &format_pem("PUBLIC KEY")));
        for suffix in
            [format_pem("PRIVATE KEY"), format_pem("UNKNOWN"), "password: abc".into(), "ab12".repeat(8)]
        {
            assert!(!is_public_text("ca.pem", &format!("{certificate}{suffix}")), "{suffix}");
        }
        assert!(!is_public_text("master.key", "abc"));
    }
}
