//! A rule's URL pattern: `[scheme://][*.]host[:port][/path]`. Hosts are parsed before comparison, so `docs.rs`
//! never matches `docs.rs.example.com` or `docs.rs@example.com`.

use percent_encoding::percent_decode_str;
use url::Url;

use super::error::RuleError;
use crate::os::files;

pub(super) struct UrlPattern {
    scheme: Option<String>,
    host: String,
    covers_subdomains: bool,
    port: Option<u16>,
    /// The URL path, which also matches its descendants. A final `*` makes it a string prefix.
    path: String,
}

impl UrlPattern {
    pub(super) fn new(source: &str) -> Result<Self, RuleError> {
        let (scheme, rest) = source
            .split_once("://")
            .map_or((None, source), |(scheme, rest)| (Some(scheme.to_lowercase()), rest));
        let (covers_subdomains, rest) = rest.strip_prefix("*.").map_or((false, rest), |rest| (true, rest));
        let parsed = Url::parse(&format!("{}://{rest}", scheme.as_deref().unwrap_or("https"))).ok();
        let is_plain = |url: &Url| {
            url.username().is_empty()
                && url.query().is_none()
                && !url.path().trim_end_matches('*').contains('*')
        };
        let pattern = parsed.filter(is_plain).and_then(|url| {
            let host = normalize_host(&url).filter(|host| !host.contains('*') || host == "*")?;
            Some(Self { scheme, host, covers_subdomains, port: url.port(), path: url.path().into() })
        });
        pattern.ok_or_else(|| RuleError::InvalidUrl { pattern: source.into() })
    }

    /// A restriction matches every encoding of its path, and every port unless it specifies one.
    pub(super) fn matches_url(&self, url: &str, is_restriction: bool) -> bool {
        let Some((url, host)) =
            Url::parse(url).ok().and_then(|url| normalize_host(&url).map(|host| (url, host)))
        else {
            return false;
        };
        let matches_host = self.host == "*"
            || if self.covers_subdomains {
                host.ends_with(&format!(".{}", self.host))
            } else {
                host == self.host
            };
        let prefix = self.path.trim_end_matches('*');
        let is_under_prefix = |path: &str, prefix: &str| {
            path.strip_prefix(prefix).is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('/') || prefix.ends_with('/') || self.path.ends_with('*')
            })
        };
        // Some servers decode a separator before they resolve `..`.
        let can_traverse_up = prefix != "/"
            && ["%2f", "%5c"].iter().any(|separator| url.path().to_lowercase().contains(separator));
        // The `*` is trimmed after normalization, so that `/.*` does not end in a `.` component.
        let matches_normalized_path = || {
            is_under_prefix(
                &normalize_url_path(url.path()),
                normalize_url_path(&self.path).trim_end_matches('*'),
            )
        };
        matches_host
            && (is_restriction || !can_traverse_up)
            && self
                .scheme
                .as_ref()
                .map_or(is_restriction || ["http", "https"].contains(&url.scheme()), |scheme| {
                    scheme == url.scheme() || is_restriction
                })
            && self.port.map_or(is_restriction || url.port().is_none(), |port| {
                Some(port) == url.port_or_known_default()
            })
            && (is_under_prefix(url.path(), prefix) || (is_restriction && matches_normalized_path()))
    }

    /// Matches a restriction against a URL without a scheme. The host `*` is excluded, since it matches any
    /// word.
    pub(super) fn matches_schemeless_url(&self, url: &str) -> bool {
        // The substring check avoids parsing each of a command's thousands of words.
        let host = self.host.as_bytes();
        url.as_bytes().windows(host.len().max(1)).any(|window| window.eq_ignore_ascii_case(host))
            && self.host != "*"
            && !url.contains("://")
            && self.matches_url(&format!("http://{url}"), true)
    }
}

fn normalize_host(url: &Url) -> Option<String> {
    Some(url.host_str()?.trim_end_matches('.').to_lowercase())
}

/// Normalizes `path` like the most lenient server: decoded, in lower case, and without `//` or `..`.
fn normalize_url_path(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy().to_lowercase().replace('\\', "/");
    let normalized = files::normalize_lexically(decoded.as_ref());
    // Joining the empty string restores the final separator.
    if decoded.ends_with('/') { normalized.join("") } else { normalized }.to_string_lossy().into_owned()
}
