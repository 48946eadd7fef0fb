//! Classifies the errors of a model provider, which agents forward as plain text.

use crate::api::{Code, Error};
use crate::text;

struct ErrorClass {
    code: Code,
    http_statuses: &'static [u64],
    /// Lowercase phrases, any of which identifies the class.
    phrases: &'static [&'static str],
    hint: &'static str,
}

/// The first match wins, because an exhausted quota is often reported with the status of a rate limit.
const ERROR_CLASSES: [ErrorClass; 5] = [
    ErrorClass {
        code: Code::QuotaExceeded,
        http_statuses: &[402],
        phrases: &[
            "insufficient_quota",
            "quota_exceeded",
            "quota exceeded",
            "exceeded your current quota",
            "no quota",
            "your quota",
            "credit balance",
            "usage limit",
            "premium request",
        ],
        hint: "Wait for the quota to renew, or use another model or account.",
    },
    ErrorClass {
        code: Code::ContextExceeded,
        http_statuses: &[413],
        phrases: &[
            "context length",
            "context_length",
            "context window",
            "context_limit",
            "prompt is too long",
            "token limit",
            "token count",
        ],
        hint: "Start a new session, with less context.",
    },
    ErrorClass {
        code: Code::RateLimited,
        http_statuses: &[429],
        phrases: &["rate limit", "rate_limit", "rate-limit", "too many requests"],
        hint: "Wait for the rate limit to reset, then send a follow-up.",
    },
    ErrorClass {
        code: Code::AuthRequired,
        http_statuses: &[401, 403],
        phrases: &[
            "authentication failed",
            "authentication required",
            "authorization error",
            "unauthorized",
            "invalid api key",
            "bad credentials",
        ],
        hint: "Check the agent's login or API key.",
    },
    GENERIC_ERROR_CLASS,
];

const GENERIC_ERROR_CLASS: ErrorClass = ErrorClass {
    code: Code::ProviderError,
    http_statuses: &[400, 404, 408, 422, 500, 502, 503, 504, 529],
    phrases: &[
        "internal server error",
        "overloaded",
        "service unavailable",
        "failed to get response from the ai model",
        "could not connect to",
    ],
    hint: "Send a follow-up to try again.",
};

/// The prefixes of errors that arrive as message text.
const ERROR_PREFIXES: [&str; 2] = ["Error: ", "API Error: "];
/// Maximum prefix length searched for an error class. A match after the prefix usually indicates an answer.
const MAX_OPENING_BYTES: usize = 120;
const MAX_STATUS_SEARCH_BYTES: usize = 1000;

/// Classifies `message`, which is known to be an error. `kind` is the provider's name for the error type.
pub(in crate::agent) fn classify_error(http_status: Option<u64>, kind: &str, message: &str) -> Error {
    let http_status = http_status.or_else(|| parse_http_status(message));
    let class = find_error_class(http_status, &format!("{kind} {message}")).unwrap_or(&GENERIC_ERROR_CLASS);
    class.code.error(format!("The agent's provider failed: {} {}", message.trim(), class.hint))
}

pub(super) fn has_error_prefix(chunk: &str) -> bool {
    ERROR_PREFIXES.iter().any(|prefix| chunk.starts_with(prefix))
}

/// Parses a turn's last text as an error. Returns `None` for model output with an error-like prefix.
pub(super) fn parse_error_text(last_text: &str) -> Option<Error> {
    let message = ERROR_PREFIXES.iter().find_map(|prefix| last_text.strip_prefix(prefix))?;
    let opening = text::take_prefix(message, MAX_OPENING_BYTES).split(['\n', ';', '`']).next()?;
    let words: Vec<_> = message.split_whitespace().collect();
    // Heuristic: text that explains the error in prose, or uses the first person, is model output.
    let is_explained =
        words.get(1).is_some_and(|word| ["is", "was", "means", "happens", "occurs"].contains(word))
            && find_error_class(parse_http_status(words[0]), words[0]).is_some();
    if is_explained || words.iter().any(|word| ["I", "I've", "I'll"].contains(word)) {
        return None;
    }
    find_error_class(parse_http_status(opening), opening)?;
    Some(classify_error(None, "", message))
}

fn find_error_class(http_status: Option<u64>, description: &str) -> Option<&'static ErrorClass> {
    let description = description.to_lowercase();
    ERROR_CLASSES.iter().find(|class| {
        http_status.is_some_and(|status| class.http_statuses.contains(&status))
            || class.phrases.iter().any(|phrase| description.contains(phrase))
    })
}

/// Finds an HTTP error status at the start of `message`, or after a label such as `status`.
fn parse_http_status(message: &str) -> Option<u64> {
    let words: Vec<_> = text::take_prefix(message, MAX_STATUS_SEARCH_BYTES)
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let is_status_label =
        |word: &str| ["http", "status", "code", "error"].iter().any(|label| word.eq_ignore_ascii_case(label));
    let labeled_words = words.windows(2).filter(|pair| is_status_label(pair[0])).map(|pair| &pair[1]);
    words
        .first()
        .into_iter()
        .chain(labeled_words)
        .filter_map(|word| word.parse().ok())
        .find(|status| (400..600).contains(status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_error_text_classifies_errors_but_not_answers() {
        for (text, expected) in [
            (
                "Error: Authentication failed with provider at http://127.0.0.1:429/v1 (HTTP 401).",
                Some(Code::AuthRequired),
            ),
            ("Error: 400 maximum context length exceeded", Some(Code::ContextExceeded)),
            ("Error: 429 You exceeded your current quota", Some(Code::QuotaExceeded)),
            ("API Error: 429 slow down", Some(Code::RateLimited)),
            ("Error: Model 'x' not found on provider (HTTP 404).", Some(Code::ProviderError)),
            ("Error: the test expects 404 but the handler returns 500.", None),
            ("Error: handling is fine; a rate limit is retried.", None),
            ("Error: 404 is what /users returns, as the route is missing.", None),
            ("Error: Unauthorized came from login(), so I fixed it.", None),
            ("The log says Error: 429 rate limit.", None),
        ] {
            assert_eq!(parse_error_text(text).map(|error| error.code), expected, "{text}");
        }
    }
}
