//! Parses the findings in a reviewer's answer, which are lines such as `- [high] src/a.rs:12: description`.

use serde::{Deserialize, Serialize};

use super::JobResult;
use crate::text;

/// Maximum size of a result that fits in one reply with its view and a full list of changed files.
const MAX_INLINE_RESULT_BYTES: usize = 5000;
const MAX_LOCATION_LIST_BYTES: usize = 2000;
/// The characters that models write between a finding's location and its description.
const SEPARATORS: [char; 5] = ['*', ':', '-', '–', '—'];

/// One defect that a review reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The severity that the reviewer assigned.
    pub severity: Severity,
    /// The path that the reviewer named.
    pub file: String,
    /// The line number, if the reviewer specified a line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The description. Empty for a long answer, which [`JobResult::text`] then contains in full.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
}

/// The severity of a [`Finding`], in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// A minor defect.
    Low,
    /// A defect that should be fixed.
    Medium,
    /// A serious defect.
    High,
    /// A defect of the highest severity.
    Critical,
}

impl JobResult {
    /// Moves the findings from `text` to `findings`. If the result is too large, copies only the findings'
    /// locations and returns false.
    pub(crate) fn extract_findings(&mut self) -> bool {
        let mut findings = Vec::<Finding>::new();
        let mut other_text = String::new();
        let mut is_in_finding = false;
        for line in self.text.split_inclusive('\n') {
            let parsed = Finding::parse_line(line.trim_end());
            let is_continuation = is_in_finding && line.starts_with([' ', '\t']) && !line.trim().is_empty();
            is_in_finding = parsed.is_some() || is_continuation;
            match (parsed, findings.last_mut()) {
                (Some(finding), _) => findings.push(finding),
                (None, Some(last)) if is_continuation => {
                    last.text = format!("{}\n{}", last.text, line.trim())
                }
                (None, _) => other_text += line,
            }
        }
        let is_inline =
            text::format_json(&(&findings, &other_text, &self.undelivered)).len() <= MAX_INLINE_RESULT_BYTES;
        if is_inline {
            self.text = other_text.trim().into();
        } else {
            for finding in &mut findings {
                finding.text.clear();
            }
            let fits = |count| text::format_json(&&findings[..count]).len() <= MAX_LOCATION_LIST_BYTES;
            findings.truncate(text::find_largest_fitting(findings.len(), fits));
        }
        self.findings = findings;
        is_inline
    }
}

impl Finding {
    fn parse_line(line: &str) -> Option<Self> {
        let is_decoration = |character: char| " \t*_`#-–—•:|[]()".contains(character);
        let line = line.trim_start_matches(|character: char| {
            is_decoration(character) || character.is_ascii_digit() || character == '.'
        });
        let (severity, remainder) =
            line.split_at(line.find(|character: char| !character.is_ascii_alphabetic())?);
        let severity = serde_json::from_value(severity.to_lowercase().into()).ok()?;
        // A closing bracket or emphasis distinguishes a severity from prose that starts with "High".
        let remainder = remainder
            .strip_prefix([']', '*', ':', ')'])?
            .trim_start_matches([' ', '*', ']', ':', '-', '–', '—']);
        let (location, description) = match remainder.strip_prefix('`') {
            Some(quoted) => quoted
                .split_once('`')
                .map(|(location, description)| (location, description.trim_start_matches(SEPARATORS)))?,
            None => remainder.split_once(": ").or_else(|| remainder.split_once(' '))?,
        };
        let location = location.trim_end_matches('*');
        let (file, numbers) = location.split_once(':').unwrap_or((location, ""));
        let digits =
            numbers.trim_start_matches('L').split(|character: char| !character.is_ascii_digit()).next();
        let line = digits.and_then(|digits| digits.parse().ok());
        // If no colon follows the line number, the description starts before the split point.
        let description = match numbers.find(' ') {
            Some(offset) if !remainder.starts_with('`') => &remainder[file.len() + 1 + offset..],
            _ => description,
        };
        let is_path = line.is_some() || (file.contains(['.', '/']) && !file.contains(' '));
        // Punctuation at the start of a word belongs to the word, as in `--force`, `-1` and `*next`.
        let is_separator =
            |word: &&str| word.trim_end().chars().all(|character| SEPARATORS.contains(&character));
        let text = description.split_inclusive(' ').skip_while(is_separator).collect();
        if is_path { Some(Self { severity, file: file.into(), line, text }) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_line_accepts_common_markdown_variants() {
        for line in [
            "- [high] src/a.rs:12: It leaks: twice",
            "1. **[HIGH]** `src/a.rs:12-14` — It leaks: twice",
            "* **High**: src/a.rs:12 - It leaks: twice",
            "[high] src/a.rs:12:5: It leaks: twice",
        ] {
            let expected = Finding {
                severity: Severity::High,
                file: "src/a.rs".into(),
                line: Some(12),
                text: "It leaks: twice".into(),
            };
            assert_eq!(Finding::parse_line(line), Some(expected), "{line}");
        }
        assert_eq!(Finding::parse_line("- [low] **src/a.rs**: no line").unwrap().file, "src/a.rs");
        for line in ["High level: src/a.rs is fine", "- [high] risk overall: none", "Low: nothing else"] {
            assert_eq!(Finding::parse_line(line), None, "{line}");
        }
    }

    #[test]
    fn parse_line_keeps_punctuation_that_starts_a_word() {
        for text in
            ["-1 is returned", "--force is ignored", "*next is null", "**Leak**: twice", "::new panics"]
        {
            for location in ["a.rs:1:", "a.rs:1 -", "**`a.rs:1`**:", "`a.rs:1` —"] {
                assert_eq!(
                    Finding::parse_line(&format!("- [low] {location} {text}")).unwrap().text,
                    text,
                    "{location}"
                );
            }
        }
    }

    #[test]
    fn extract_findings_neither_duplicates_nor_drops_text() {
        let mut result = JobResult {
            text: "- [low] a.rs:1: one\n  more\n\nVerdict: fine\n".into(),
            ..JobResult::default()
        };
        assert!(result.extract_findings());
        assert_eq!([&result.findings[0].text, &result.text], ["one\nmore", "Verdict: fine"]);
        let long_text = "- [low] a.rs:1: one\n".repeat(400);
        let mut result = JobResult { text: long_text.clone(), ..JobResult::default() };
        assert!(!result.extract_findings() && result.text == long_text && result.findings[0].text.is_empty());
    }
}
