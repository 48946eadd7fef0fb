//! Imports copilot-flow's settings and memory. copilot-flow has no permission rules.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::ImportScope;
use super::document::SourceTable;
use super::imported_config::{ImportOrigin, ImportedConfig};
use crate::api::{Code, Memory, MemoryFilter, Result};
use crate::store::{FlowEntry, read_flow_memory};
use crate::supervisor::Supervisor;

const DEFAULT_INSTRUCTIONS_PATH: &str = ".github/copilot-instructions.md";
/// `copilot-flow init` writes this timeout, which would interrupt most jobs.
const DEFAULT_TIMEOUT_MS: u32 = 120_000;

pub(super) fn read_config(scope: ImportScope) -> Result<ImportedConfig> {
    if scope.is_user {
        return Err(Code::InvalidArgument.error("copilot-flow has only project settings. Omit --user."));
    }
    let mut imported = ImportedConfig::default();
    let project = &scope.directories.project;
    let mut config =
        SourceTable::read_file(scope, &project.join(".copilot-flow/config.json"), &mut imported)?;
    config.take_string("version")?;
    config.skip_key(
        "defaultModel",
        "Set COPILOT_MODEL, or name a model when you start a job.",
        &mut imported,
    );
    let origin = ImportOrigin::new(&config.file, "defaultTimeoutMs");
    match config.take_value::<u32>("defaultTimeoutMs", "a non-negative integer")? {
        Some(0 | DEFAULT_TIMEOUT_MS) => imported.skipped.push(
            origin.build_note("The value is copilot-flow's default, so the supervisor's default applies."),
        ),
        Some(time) => imported.set_value(origin, "limits", "job_seconds", time.div_ceil(1000)),
        None => {}
    }
    let mut swarm = config.take_table("swarm")?;
    if let Some(agents) = swarm.take_value::<std::num::NonZeroU32>("maxAgents", "a positive integer")? {
        imported.set_value(
            ImportOrigin::new(&config.file, "swarm.maxAgents"),
            "limits",
            "sessions",
            agents.get(),
        );
    }
    swarm.skip_remaining_keys(&mut imported);

    let mut instructions = config.take_table("instructions")?;
    let file =
        project.join(instructions.take_string("file")?.as_deref().unwrap_or(DEFAULT_INSTRUCTIONS_PATH));
    if file == project.join(DEFAULT_INSTRUCTIONS_PATH) {
        imported.record_native_instructions(scope, &file);
    } else if instructions.take_value("autoLoad", "true or false")? != Some(false) {
        imported.instructions.push(file);
    }

    let path = config.take_table("memory")?.take_string("path")?.unwrap_or(".copilot-flow/memory.db".into());
    match scope.resolve_in_project(path.as_ref()) {
        Some(resolved_path) if resolved_path.is_file() => collect_memories(
            &scope.format_path(&resolved_path),
            read_flow_memory(&resolved_path)?,
            &mut imported,
        ),
        Some(_) => {}
        None => imported.skip_item(
            &config.file,
            "memory.path",
            "The file is outside the project. Copy the file into the project.",
        ),
    }
    config.skip_remaining_keys(&mut imported);
    Ok(imported)
}

fn collect_memories(file: &str, entries: Vec<FlowEntry>, imported: &mut ImportedConfig) {
    imported.files.push(file.into());
    for FlowEntry { namespace, key, memory } in entries {
        let origin = ImportOrigin::new(file, &format!("entry {namespace}/{key}"));
        let validated =
            memory.map_err(|reason| format!("The entry cannot be read: {reason}.")).and_then(|memory| {
                memory.validate_entry(&namespace).map(|()| memory).map_err(|error| error.message)
            });
        match validated {
            Ok(memory) if memory.expires.is_some_and(|time| time <= Timestamp::now()) => {}
            Ok(memory) => imported.memories.push((origin, namespace, memory)),
            Err(reason) => imported.skipped.push(origin.build_note(reason)),
        }
    }
}

/// Returns the imported entries whose keys are unused, by namespace.
pub(super) async fn take_new_memories(
    supervisor: &Supervisor,
    imported: &mut ImportedConfig,
) -> Result<BTreeMap<String, Vec<Memory>>> {
    let mut new_memories = BTreeMap::<_, Vec<_>>::new();
    let mut stored_values = BTreeMap::new();
    let masker = &supervisor.setup().masker;
    for (origin, namespace, memory) in std::mem::take(&mut imported.memories) {
        if !stored_values.contains_key(&namespace) {
            let entries = supervisor.memories(&namespace, MemoryFilter::default()).await?;
            let values: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.key, entry.value)).collect();
            stored_values.insert(namespace.clone(), values);
        }
        // Stored entries are masked, so the comparison uses masked text.
        match stored_values[&namespace].get(&*masker.mask_text(&memory.key)) {
            None => new_memories.entry(namespace).or_default().push(memory),
            Some(value) if *value == masker.mask_text(&memory.value) => {}
            Some(_) => {
                imported.skipped.push(origin.build_note("The memory store has another value for this key."))
            }
        }
    }
    Ok(new_memories)
}
