//! Parses PASS or FAIL from a reviewer's free-form answer.

/// The fixture agent recognizes a review by the phrase "with PASS or FAIL" in this instruction.
pub(super) const REVIEW_INSTRUCTION: &str = "Begin your answer with PASS or FAIL, alone on the first line. Say PASS only if the work meets every one of the \
    criteria that follow this briefing. Check the files where you can, and do not take the answer's word for them. After FAIL, list \
    what is missing or wrong, so that the next attempt can fix it.";

/// Words that can precede a verdict, as in "My final verdict is PASS".
const VERDICT_LABELS: [&str; 14] = [
    "verdict",
    "result",
    "final",
    "overall",
    "status",
    "answer",
    "decision",
    "acceptance",
    "assessment",
    "conclusion",
    "evaluation",
    "my",
    "the",
    "is",
];

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub enum ReviewVerdict {
    Pass,
    Fail,
}

struct LineVerdict {
    verdict: ReviewVerdict,
    has_label: bool,
}

/// Returns `None` if `answer` has no verdict.
///
/// A FAIL on the first line, or alone on a line, is final: the reasons after it can contain a line such as
/// "Status: passed". Otherwise labelled verdicts override unlabelled verdicts, and FAIL overrides PASS.
#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub fn parse_review_verdict(answer: &str) -> Option<ReviewVerdict> {
    let is_single_word = |line: &&str| !line.trim_matches(is_non_alphabetic).contains(' ');
    let mut lines = answer.lines().filter(|line| line.contains(char::is_alphabetic));
    let decisive_lines = lines.next().into_iter().chain(lines.filter(is_single_word));
    if decisive_lines.filter_map(parse_line_verdict).any(|line| line.verdict == ReviewVerdict::Fail) {
        return Some(ReviewVerdict::Fail);
    }
    let mut line_verdicts: Vec<_> = answer.lines().filter_map(parse_line_verdict).collect();
    if line_verdicts.iter().any(|line| line.has_label) {
        line_verdicts.retain(|line| line.has_label);
    }
    if line_verdicts.iter().any(|line| line.verdict == ReviewVerdict::Fail) {
        return Some(ReviewVerdict::Fail);
    }
    line_verdicts.first().map(|line| line.verdict)
}

fn parse_line_verdict(line: &str) -> Option<LineVerdict> {
    let mut remainder = line;
    let mut has_label = false;
    loop {
        remainder = remainder.trim_start_matches(is_non_alphabetic);
        let (word, after_word) =
            remainder.split_at(remainder.find(is_non_alphabetic).unwrap_or(remainder.len()));
        let verdict = match word.to_lowercase().as_str() {
            "pass" | "passed" | "passes" => ReviewVerdict::Pass,
            "fail" | "failed" | "fails" => ReviewVerdict::Fail,
            label if VERDICT_LABELS.contains(&label) => {
                remainder = after_word;
                has_label = true;
                continue;
            }
            _ => return None,
        };
        // The word is not a verdict if it starts a sentence, as in "Pass the token on" or "PASS or FAIL".
        let suffix = after_word.trim_start_matches([' ', '*', '_', '`']);
        let is_conditional =
            ["or ", "if ", "only ", "/", "?"].iter().any(|prefix| suffix.to_lowercase().starts_with(prefix));
        let is_standalone =
            !suffix.starts_with(char::is_alphanumeric) || word.chars().all(char::is_uppercase);
        return if is_standalone && !is_conditional {
            Some(LineVerdict { verdict, has_label })
        } else {
            None
        };
    }
}

fn is_non_alphabetic(character: char) -> bool {
    !character.is_alphabetic()
}

#[cfg(test)]
mod tests {
    use super::{ReviewVerdict, parse_review_verdict};

    #[test]
    fn verdict_parser_accepts_common_formats() {
        let passing = [
            "PASS",
            "**PASS**",
            "# Pass.",
            "✅ PASSED - fine",
            "Looks fine.\n\n**Verdict:** `pass`",
            "PASS\nFailed logins are logged.",
            "PASS all good",
        ];
        let failing = [
            "FAIL: no tests",
            "1. PASS: a\n2. FAIL: b",
            "- PASS: a\nThe final verdict is **FAIL**",
            "fail\nIt would PASS with tests.",
            "FAIL\nLooks fine.\n\n**Final verdict:** `pass`",
            "\nFAIL: no tests\nLint\nResult: passed",
            "Here is my review.\n## FAIL\n1. It builds\n   Status: PASS",
        ];
        let unclear = [
            "",
            "Passwords are hashed.",
            "PASS or FAIL",
            "PASS only if it compiles",
            "Pass the token on.",
            "It does not pass.",
        ];
        for (answers, expected) in [
            (&passing[..], Some(ReviewVerdict::Pass)),
            (&failing, Some(ReviewVerdict::Fail)),
            (&unclear, None),
        ] {
            for answer in answers {
                assert_eq!(parse_review_verdict(answer), expected, "{answer}");
            }
        }
    }
}
