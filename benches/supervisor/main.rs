//! Measures the real binary over real pipes. `docs/benchmark.md` has the method.

#![allow(unreachable_pub, clippy::unwrap_used, reason = "these lints are for the library")]

mod harness;
mod report;
mod samples;
mod sections;

use std::error::Error;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use report::Row;
use sections::{OPTIONAL_SECTIONS, SECTIONS, Section};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A section that takes longer than this is assumed to have hung.
const SECTION_TIMEOUT: Duration = Duration::from_secs(900);

/// Exits with an error if a section fails. A missed target is only reported.
fn main() -> ExitCode {
    let (flags, filters): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` runs this program too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    let list_sections = || SECTIONS.iter().chain(if filters.is_empty() { &[] } else { OPTIONAL_SECTIONS });
    let list_names = || list_sections().map(|(name, _)| *name);
    if let Some(unknown) = filters.iter().find(|filter| !list_names().any(|name| name.contains(*filter))) {
        eprintln!("No section matches {unknown:?}. Valid: {}.", list_names().collect::<Vec<_>>().join(", "));
        return ExitCode::from(2);
    }

    let is_selected = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let machine = harness::machine::describe_machine();
    let mut rows = Vec::new();
    let mut exit_code = ExitCode::SUCCESS;
    for (name, section) in list_sections().filter(|(name, _)| is_selected(name)) {
        let start_time = Instant::now();
        match run_with_timeout(*section) {
            Ok(section_rows) => {
                eprintln!("{name}: measured in {:.1?}", start_time.elapsed());
                rows.extend(section_rows);
            }
            Err(error) => {
                eprintln!("{name}: could not be measured: {error}");
                exit_code = ExitCode::FAILURE;
            }
        }
    }
    println!("\n{machine}\n\n{}", report::render_markdown(&rows));
    exit_code
}

fn run_with_timeout(section: Section) -> Result<Vec<Row>> {
    let (result_sender, result_receiver) = mpsc::channel();
    thread::spawn(move || _ = result_sender.send(section()));
    result_receiver.recv_timeout(SECTION_TIMEOUT)?
}
