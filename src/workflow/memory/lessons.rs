//! The lesson files in the project's `.github/lessons`. A lesson is never added to a file twice.

use std::collections::HashSet;
use std::path::PathBuf;

use super::{MAX_FILE_BYTES, format_single_line, normalize_agent_type};
use crate::api::{Code, Error, MemoryFilter, Result};
use crate::gate::PolicyDecision;
use crate::os::files;
use crate::supervisor::{RuntimeContext, Supervisor, run_blocking};

const MAX_LESSON_BYTES: usize = 500;

/// The new content of a lesson file.
pub(crate) struct LessonUpdate {
    pub path: PathBuf,
    pub content: String,
}

/// Returns the project-relative path of the lesson file of `agent_type`, or of the global file for `None`.
pub(super) fn build_lesson_path(agent_type: Option<&str>) -> PathBuf {
    let name = agent_type.filter(|name| !name.is_empty()).unwrap_or("_global");
    format!(".github/lessons/{}.md", name.replace(['/', '\\'], "-")).into()
}

/// Appends the new `lessons` to the content of a lesson file, without writing it. Returns `None` if the file
/// already contains every lesson. Performs blocking file I/O.
pub(crate) fn prepare_lesson_update(
    context: &RuntimeContext,
    agent_type: Option<&str>,
    lessons: &[String],
) -> Result<Option<LessonUpdate>> {
    if lessons.is_empty() {
        return Ok(None);
    }
    let relative_path = build_lesson_path(agent_type);
    let path = context.directories.project.join(&relative_path);
    // The first read checks access. The second read preserves the line endings and the unmasked text.
    let mut content = match context.read_project_file(&relative_path, MAX_FILE_BYTES)? {
        Some(_) => std::fs::read_to_string(&path).map_err(|error| {
            Code::StorageError.error(format!("Cannot read {}: {error}.", relative_path.display()))
        })?,
        None => String::new(),
    };
    let line_ending = if content.contains("\r\n") { "\r\n" } else { "\n" };
    let mut known_lessons: HashSet<_> = content.lines().map(build_comparison_key).collect();
    let mut new_lines = String::new();
    for lesson in lessons {
        let line = format_single_line(&context.masker.mask_text(lesson), MAX_LESSON_BYTES);
        if known_lessons.insert(build_comparison_key(&line)) {
            new_lines += &format!("- {line}{line_ending}");
        }
    }
    if new_lines.is_empty() {
        return Ok(None);
    }
    if !content.is_empty() && !content.ends_with('\n') {
        content += line_ending;
    }
    Ok(Some(LessonUpdate { path, content: content + &new_lines }))
}

/// Two lessons are duplicates if they differ only in letter case, spacing and punctuation.
fn build_comparison_key(line: &str) -> String {
    line.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Adds the entries that match `filter` to a lesson file. Returns the file's path and the number of matches.
pub(crate) async fn promote_entries(
    supervisor: &Supervisor,
    namespace: &str,
    filter: MemoryFilter,
    agent_type: Option<String>,
) -> Result<(PathBuf, usize)> {
    let agent_type = match agent_type {
        Some(name) => Some(normalize_agent_type(supervisor, &name).await),
        None => None,
    };
    let entries = supervisor.memories(namespace, MemoryFilter { is_for_prompt: true, ..filter }).await?;
    let lessons = entries.iter().map(|entry| format!("{}: {}", entry.key, entry.value)).collect();
    append_lessons(supervisor, agent_type.clone(), lessons).await?;
    Ok((build_lesson_path(agent_type.as_deref()), entries.len()))
}

/// Writes `lessons` outside any job. Approvals require a job, so the rules must allow the write.
pub(super) async fn append_lessons(
    supervisor: &Supervisor,
    agent_type: Option<String>,
    lessons: Vec<String>,
) -> Result<()> {
    let context = supervisor.setup().clone();
    run_blocking(move || {
        let Some(LessonUpdate { path, content }) =
            prepare_lesson_update(&context, agent_type.as_deref(), &lessons)?
        else {
            return Ok(());
        };
        let (request, PolicyDecision::Allow { .. }) = context.evaluate_write(&path)? else {
            return Err(Code::Refused.error(format!(
                "The rules do not allow writing {} without approval. Add the lessons to that file manually.",
                path.display()
            )));
        };
        files::write_file_atomically(&request.targets[0].resolved_path, content.as_bytes())
            .map_err(|error| Error::from_write_failure(&path, error))
    })
    .await
}
