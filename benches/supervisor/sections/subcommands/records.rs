//! Times the subcommands that read the history, and the `memory` subcommands.

use super::CommandScenario;
use crate::Result;
use crate::harness::history;
use crate::harness::history::{ENTRIES_PER_JOB, REQUESTS_PER_JOB};
use crate::harness::project::NAMESPACE;

impl CommandScenario<'_> {
    pub(super) fn time_history_commands(&mut self) -> Result<()> {
        let job_count = self.project.size.past_job_count;
        let job = history::build_job_id(0);
        let entry_count = job_count * ENTRIES_PER_JOB;
        let has_lines = |count: usize| move |stdout: &String| stdout.lines().count() == count;
        self.time_command_with_check(
            "jobs list",
            &["--limit", &job_count.to_string()],
            has_lines(job_count + 1),
        )?;
        self.time_command_with_check("usage", &["--by", "job"], has_lines(job_count + 1))?;
        self.time_command_with_check("audit show", &[], has_lines(entry_count))?;
        self.time_command_with_check("audit export", &[], |stdout| stdout.lines().count() >= entry_count)?;
        self.time_command("audit verify", &[], &format!("verified: {entry_count} entries"))?;
        self.time_command("policy check", &["--command", "cargo task0 --package demo"], "allow\n")?;
        self.time_command("policy suggest", &[], &format!("Approved {job_count} times"))?;
        let config = self.project.config.to_string_lossy();
        self.time_command("policy replay", &[&config], &format!(" of {}.", job_count * REQUESTS_PER_JOB))?;
        self.time_command("jobs forget", &[&job], "is forgotten").map(drop)
    }

    pub(super) fn time_memory_commands(&mut self) -> Result<()> {
        let value = self.project.build_text();
        let count = self.project.size.memory_count;
        let mut time_memory_command = |name: &str, extra_arguments: &[&str], expected: &str| {
            self.time_command(
                &format!("memory {name}"),
                &[&["--namespace", NAMESPACE], extra_arguments].concat(),
                expected,
            )
        };
        time_memory_command("store", &["--key", "new", "--value", &value], "Stored new.")?;
        time_memory_command("retrieve", &["--key", "new"], &value)?;
        time_memory_command("delete", &["--key", "new"], "Deleted new.")?;
        time_memory_command(
            "search",
            &["--query", &format!("compute {}", count - 1)],
            &format!("note-{}", count - 1),
        )?;
        time_memory_command("list", &[], "note-0 ")?;
        time_memory_command("promote", &["--min-importance", "1"], &format!("Wrote {count} entries"))?;
        let deleted_count =
            time_memory_command("lint", &["--agent", "curator"], "delete note-")?.lines().count();
        time_memory_command("clear", &[], &format!("Deleted {} entries.", count - deleted_count)).map(drop)
    }
}
