//! Tests the profiles of Claude Code, Codex, Gemini CLI and opencode against the real programs.

/// Generates one test per agent for each listed function, which takes a [`harness::AgentHarness`].
macro_rules! for_each_agent {
    ($($check:ident),+ $(,)?) => {
        for_each_agent!(@ claude Claude $($check)+);
        for_each_agent!(@ codex Codex $($check)+);
        for_each_agent!(@ gemini Gemini $($check)+);
        for_each_agent!(@ opencode Opencode $($check)+);
    };
    (@ $module:ident $agent:ident $($check:ident)+) => {
        mod $module {
            use super::super::harness::{Agent, AgentHarness};
            $(
                #[test]
                #[ignore = "needs the real programs: run scripts/test-real"]
                fn $check() {
                    super::$check(AgentHarness::new(Agent::$agent));
                }
            )+
        }
    };
}

mod bypasses;
mod conversation;
mod gate;
mod harness;
mod logins;
