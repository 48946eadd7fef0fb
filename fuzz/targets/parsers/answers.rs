//! Checks the parsers of model output: review verdicts, findings and plans.

use std::collections::HashSet;
use std::sync::LazyLock;

use copilot_supervisor::fuzzing::{ReviewVerdict, extract_findings, parse_review_verdict};
use copilot_supervisor::internal::{Plan, RuntimeContext};
use copilot_supervisor::{Finding, JobResult, Severity};

use crate::{PROJECT, build_options};

static CONTEXT: LazyLock<RuntimeContext> =
    LazyLock::new(|| RuntimeContext::load_context(&build_options()).unwrap());

/// A pass requires the word "pass", and no text overrides a FAIL in the required format.
pub fn check_verdict(input: &[u8]) {
    let answer = String::from_utf8_lossy(input);
    let contains_any_word = |words: [&str; 3]| {
        answer
            .split(|character: char| !character.is_alphabetic())
            .any(|word| words.contains(&&*word.to_lowercase()))
    };
    assert!(
        parse_review_verdict(&answer) != Some(ReviewVerdict::Pass)
            || contains_any_word(["pass", "passed", "passes"])
    );
    assert!(
        parse_review_verdict(&format!("PASS\n{answer}")) == Some(ReviewVerdict::Pass)
            || contains_any_word(["fail", "failed", "fails"])
    );
    for failing in [format!("FAIL\n{answer}"), format!("{answer}\nVerdict: FAIL")] {
        assert_eq!(parse_review_verdict(&failing), Some(ReviewVerdict::Fail), "{failing:?}");
    }
}

fn run_extraction(text: &str) -> (JobResult, bool) {
    let mut result = JobResult { text: text.into(), ..JobResult::default() };
    let was_extracted = extract_findings(&mut result);
    (result, was_extracted)
}

/// Every finding comes from the input, and a finding in the required format is parsed exactly.
pub fn check_findings(input: &[u8]) {
    let answer = String::from_utf8_lossy(input);
    let (result, was_extracted) = run_extraction(&answer);
    assert!(was_extracted || result.text == answer);
    assert!(!result.findings.is_empty() || result.text.trim() == answer.trim());
    for finding in &result.findings {
        assert!(answer.contains(&finding.file) && finding.text.lines().all(|line| answer.contains(line)));
    }
    // A standalone dash or asterisk is parsed as punctuation.
    let is_text =
        |text: &&str| text.split(' ').next().is_some_and(|word| word.contains(char::is_alphanumeric));
    for text in answer.lines().map(str::trim).filter(is_text).take(3) {
        let expected =
            Finding { severity: Severity::High, file: "src/a.rs".into(), line: Some(12), text: text.into() };
        let (result, was_extracted) = run_extraction(&format!("- [high] src/a.rs:12: {text}"));
        assert!(!was_extracted || result.findings == [expected], "{text:?} became {:?}", result.findings);
    }
}

/// An accepted plan can run to completion, and has all its outputs inside the project.
pub fn check_plan(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Ok(Plan { phases, .. }) = Plan::parse_yaml(&CONTEXT, text, &PROJECT.join("plan.yaml")) else {
        return;
    };
    let mut completed_ids = HashSet::new();
    while let Some(ready) = phases.iter().find(|phase| {
        !completed_ids.contains(&phase.id) && phase.depends_on.iter().all(|id| completed_ids.contains(id))
    }) {
        completed_ids.insert(&ready.id);
    }
    assert_eq!(completed_ids.len(), phases.len(), "a cycle, an unknown phase or a repeated id");
    for phase in &phases {
        assert!(
            !phase.members.is_empty()
                && phase.retrigger.iter().all(|retrigger| completed_ids.contains(&retrigger.phase_id))
        );
        assert!(phase.output.iter().all(|output| output.starts_with(&*PROJECT)), "{:?}", phase.output);
    }
}
