//! The benchmark's sections, one subject per module. Register a new section in [`SECTIONS`].

mod context;
mod copilot;
mod floods;
mod gate;
mod human;
mod job;
mod library;
mod memory;
mod neighbours;
mod peers;
mod plans;
mod quiet;
mod rules;
mod sandbox;
mod staging;
mod startup;
mod store;
mod stream;
mod subcommands;
mod tools;

use crate::Result;
use crate::report::Row;

pub type Section = fn() -> Result<Vec<Row>>;

/// The sections in the order of the report, with the names that filters match.
pub const SECTIONS: &[(&str, Section)] = &[
    ("startup", startup::measure_startup),
    ("gate", gate::measure_gate),
    ("job", job::measure_job_latency),
    ("stream", stream::measure_streaming),
    ("context", context::measure_context_usage),
    ("quiet", quiet::measure_idle_polling),
    ("neighbours", neighbours::measure_flood_isolation),
    ("subcommands", subcommands::measure_subcommands),
    ("tools", tools::measure_tools),
    ("library", library::measure_library),
    ("sandbox", sandbox::measure_sandbox_launch),
    ("staging-small", staging::measure_small_repository),
    ("staging-large", staging::measure_large_repository),
    ("rules", rules::measure_rules),
    ("plans-uneven", plans::measure_uneven_plan),
    ("plans-check", plans::measure_validation),
    ("plans-chain", plans::measure_chain),
    ("plans-wide", plans::measure_wide_plan),
    ("memory", memory::measure_memory_search),
    ("human", human::measure_console),
    ("store", store::measure_store),
    ("floods", floods::measure_floods),
];

/// These sections need the programs of `scripts/bench-peers`, and run only if a filter matches them.
pub const OPTIONAL_SECTIONS: &[(&str, Section)] = &[
    ("peers-spawn", || peers::PeerComparison::new()?.measure_startup()),
    ("peers-request", || peers::PeerComparison::new()?.measure_one_request()),
    ("peers-chunks", || peers::PeerComparison::new()?.measure_streaming()),
    ("peers-approvals", || peers::PeerComparison::new()?.measure_ten_approvals()),
    ("copilot", copilot::measure_copilot),
];
