//! Updates the memory and the lesson files after a phase.

use std::sync::Arc;

use super::PlanRun;
use super::steps::PlanStep;
use crate::api::{Access, Result};
use crate::supervisor::run_blocking;
use crate::workflow::memory;

impl PlanRun {
    /// Stores the facts in `answer`, and adds `rejection_reasons` to the lessons. A failure is reported as
    /// a notice, and does not fail the run.
    pub(super) async fn update_memory(
        &self,
        step_index: usize,
        answer: Option<Arc<str>>,
        rejection_reasons: Vec<String>,
    ) {
        let step = &self.steps.all[step_index];
        let phase_id = &self.plan.phases[step.phase_index].id;
        let extraction_result = match answer {
            Some(answer) if !answer.trim().is_empty() => self.extract_facts(step, &answer).await,
            _ => Ok(Vec::new()),
        };
        let mut lessons: Vec<_> = rejection_reasons
            .iter()
            .map(|reason| format!("`{phase_id}` was not accepted: {reason}"))
            .collect();
        if let Ok(extracted_lessons) = &extraction_result {
            lessons.extend_from_slice(extracted_lessons);
        }
        let append_result = self.append_lessons(step, lessons).await;
        if let Err(error) = extraction_result.and(append_result)
            && !self.runner.group.is_stopped()
        {
            self.runner.log_notice(format!("{phase_id}: the memory update is incomplete: {}", error.message));
        }
    }

    /// Stores the facts that a model extracts from `answer`. Returns the facts that are lessons.
    async fn extract_facts(&self, step: &PlanStep, answer: &str) -> Result<Vec<String>> {
        let phase = &self.plan.phases[step.phase_index];
        let task = memory::build_extraction_task(answer, self.build_task(phase, "", Access::None));
        let facts =
            self.runner.run_for_answer(step.phase_index, &format!("{}/distil", phase.id), task).await?;
        let supervisor = &self.runner.group.supervisor;
        let namespace = self.settings.namespace.as_deref().unwrap_or_default();
        memory::store_extracted_facts(supervisor, namespace, &phase.id, &phase.context_tags, &facts).await
    }

    async fn append_lessons(&self, step: &PlanStep, lessons: Vec<String>) -> Result<()> {
        let _guard = self.lesson_lock.lock().await;
        let context = self.runner.get_context().clone();
        let agent_type = step.agent_type.clone();
        let update =
            run_blocking(move || memory::prepare_lesson_update(&context, Some(&agent_type), &lessons))
                .await?;
        let Some(update) = update else { return Ok(()) };
        let title = format!("Lessons from phase {}", self.plan.phases[step.phase_index].id);
        self.runner.group.write_file(update.path, update.content, &title, false).await
    }
}
