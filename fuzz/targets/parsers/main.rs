//! Fuzzes the parser that `PARSER` names. All parsers share one binary, because linking is slow.

#![no_main]

mod answers;
mod framing;
mod mutation;
mod requests;
mod sockets;

use std::path::PathBuf;
use std::sync::LazyLock;

use copilot_supervisor::Options;

type CheckFunction = fn(&[u8]);

const PARSERS: [(&str, CheckFunction); 9] = [
    ("lines", framing::check_lines),
    ("host", framing::check_host_messages),
    ("agent", framing::check_agent_messages),
    ("request", requests::check_request),
    ("hook", sockets::check_session_socket),
    ("console", sockets::check_control_socket),
    ("verdict", answers::check_verdict),
    ("findings", answers::check_findings),
    ("plan", answers::check_plan),
];

static CHECK: LazyLock<CheckFunction> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    let parser = PARSERS.iter().find(|(known, _)| *known == name);
    parser.unwrap_or_else(|| panic!("Set PARSER to one of {:?}.", PARSERS.map(|(name, _)| name))).1
});

/// libFuzzer exits without running destructors, so this directory outlives the run.
static TEMP_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    tempfile::Builder::new().prefix("fuzz-parsers-").tempdir().unwrap().keep().canonicalize().unwrap()
});

static PROJECT: LazyLock<PathBuf> = LazyLock::new(|| {
    let project = TEMP_DIRECTORY.join("project");
    std::fs::create_dir_all(project.join("src")).unwrap();
    std::fs::write(project.join("src/a"), "old\n").unwrap();
    std::fs::write(project.join("binary"), b"\xff").unwrap();
    std::os::unix::fs::symlink("src", project.join("link")).unwrap();
    project
});

fn build_options() -> Options {
    let config = TEMP_DIRECTORY.join("config.toml");
    std::fs::write(&config, "[[rules]]\ndecision = \"human\"\npaths = [\"guarded\"]\n").unwrap();
    Options {
        project_root: Some(PROJECT.clone()),
        state_dir: Some(TEMP_DIRECTORY.join("state")),
        config_file: Some(config),
        fixture: true,
        ..Options::default()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match mutation::mutate_json_line(&bytes[..size], seed).filter(|mutated| mutated.len() <= max_size) {
        Some(mutated) => {
            bytes[..mutated.len()].copy_from_slice(&mutated);
            mutated.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(bytes, size, max_size),
    }
});
