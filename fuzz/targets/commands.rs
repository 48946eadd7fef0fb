//! Evaluates arbitrary text as a command. A panic, a stack overflow or a slow evaluation is a failure.

#![no_main]

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use copilot_supervisor::Kind;
use copilot_supervisor::internal::{Policy, PolicyContext, Rule, RuleAction, RuleSet, limits};
use nix::time::ClockId;

/// The threads that evaluate requests in the product have this stack size.
const STACK_BYTES: usize = 2 << 20;
/// The limit applies to CPU time, so that a busy machine causes no false failure.
const EVALUATION_TIMEOUT: Duration = Duration::from_millis(100);

/// The channels to and from the thread that evaluates commands.
struct EvaluatorThread {
    commands: Sender<String>,
    durations: Receiver<Duration>,
}

static EVALUATOR: LazyLock<Mutex<EvaluatorThread>> = LazyLock::new(|| {
    let (commands, command_receiver) = mpsc::channel::<String>();
    let (duration_sender, durations) = mpsc::channel();
    let evaluate_commands = move || {
        let policy = build_policy();
        let read_cpu_time = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
        for command in command_receiver {
            let start_time = read_cpu_time();
            policy.explain_request("agent", &policy.context.build_request(Kind::Execute, &command));
            duration_sender.send(read_cpu_time() - start_time).unwrap();
        }
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(evaluate_commands).unwrap();
    Mutex::new(EvaluatorThread { commands, durations })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let command = expand_repetitions(&String::from_utf8_lossy(bytes));
    let evaluator = EVALUATOR.lock().unwrap();
    let is_fast = || {
        evaluator.commands.send(command.clone()).unwrap();
        evaluator.durations.recv().unwrap() < EVALUATION_TIMEOUT
    };
    // The first use of a glob compiles it, so only an evaluation that is slow twice is a failure.
    assert!(is_fast() || is_fast(), "evaluating a command of {} bytes was slow", command.len());
});

/// Repeats the text between two `\x01` bytes, so that a short input reaches the limits on depth and size.
/// Its first character is the count: `0` to `9` mean 1, 3, 9 and so on.
fn expand_repetitions(text: &str) -> String {
    let mut command = String::new();
    for (index, segment) in text.split('\x01').enumerate() {
        let remaining_bytes = limits::MAX_DESCRIPTION_BYTES.saturating_sub(command.len());
        match segment.as_bytes() {
            [digit @ b'0'..=b'9', _, ..] if index % 2 == 1 => {
                let count = 3usize.pow((digit - b'0').into()).min(remaining_bytes / segment.len());
                command += &segment[1..].repeat(count);
            }
            _ => command += segment,
        }
    }
    command
}

/// The policy's workspace is the seed directory, which is never modified.
fn build_policy() -> Policy {
    let build_rule = |decision, commands: &[&str], paths: &[&str], urls: &[&str]| {
        let [commands, paths, urls] =
            [commands, paths, urls].map(|list| list.iter().map(ToString::to_string).collect());
        Rule { decision, commands, paths, urls, ..Rule::default() }
    };
    let rules = vec![
        build_rule(RuleAction::Allow, &["cargo test", "printf", "./run"], &[], &[]),
        build_rule(RuleAction::Allow, &[], &["src/**"], &[]),
        build_rule(RuleAction::Deny, &["git push", "rm -rf"], &[], &[]),
        build_rule(RuleAction::Deny, &[], &[], &["bad.test"]),
        build_rule(RuleAction::Human, &[], &["private/**", "*.sql"], &[]),
    ];
    let workspace = std::fs::canonicalize(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds")).unwrap();
    let context = PolicyContext { home: Some(workspace.join("home")), workspace, ..PolicyContext::default() };
    Policy {
        context,
        rules: RuleSet::compile_rules(rules, None).unwrap(),
        allows_read_only: true,
        escalates_to_human: false,
    }
}
