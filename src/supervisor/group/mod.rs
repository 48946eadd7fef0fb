//! Groups: jobs without an agent, whose work is a future that starts child jobs.

mod actions;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;

use super::async_support::{build_shutdown_error, run_blocking, run_detached};
use super::control_server::register_instance;
use super::event_loop::{ChildGuard, Command, GroupController, PreparedExecutor, PreparedJob};
use super::handle::Supervisor;
use super::retention::run_files;
use super::services::Services;
use super::task::{JobTreeMembership, Task};
use crate::api::{Access, Code, JobId, PhaseView, Result, SessionId, SessionPermissions, limits};
use crate::gate::Limits;
use crate::store::{NewJob, StoredSession};
use crate::text;
use crate::workspace::{Patch, PatchStore, Stage};

/// The time added to the children's cancel timeout to compute a group's cancel timeout.
const EXTRA_CANCEL_TIMEOUT: Duration = Duration::from_secs(60);

/// The parameters of a new group.
#[doc(hidden)]
pub struct GroupTask {
    /// The value that views show as the agent's name, such as `plan`.
    pub kind: &'static str,
    pub title: String,
    /// The request ID, and the digest of the request.
    pub request: Option<(String, String)>,
    pub phases: Vec<PhaseView>,
}

/// The handle of a group's work. The group completes only after every clone is dropped.
#[derive(Clone)]
#[doc(hidden)]
pub struct Group {
    pub supervisor: Supervisor,
    pub job_id: JobId,
    pub session_id: SessionId,
    stop_signal: watch::Receiver<bool>,
    guard: ChildGuard,
}

impl Supervisor {
    /// Starts a group. `work` returns the job's final message and its result.
    #[doc(hidden)]
    pub async fn start_group<F>(
        &self,
        task: GroupTask,
        work: impl FnOnce(Group) -> F + Send + 'static,
    ) -> Result<JobId>
    where
        F: Future<Output = (String, Result<()>)> + Send + 'static,
    {
        let supervisor = self.clone();
        run_detached(async move { Ok(begin_group(supervisor, task).await?.spawn_work(work)) }).await
    }
}

async fn begin_group(supervisor: Supervisor, task: GroupTask) -> Result<Group> {
    let GroupTask { kind, title, request, phases } = task;
    let services = &supervisor.services;
    let config_snapshot = supervisor.current_rules().await?;
    register_instance(services).await?;
    let job_id = JobId::random();
    let session_id = SessionId::random();
    let (request_id, request_digest) = request.unzip();
    let record = NewJob {
        id: job_id.clone(),
        session: StoredSession {
            id: session_id.clone(),
            agent: kind.into(),
            agent_session_id: String::new(),
            permissions: SessionPermissions { access: Access::Staged, ..SessionPermissions::default() },
        },
        request_id,
        request_digest: request_digest.unwrap_or_default(),
        task: text::truncate_middle(&services.context.masker.mask_text(&title), limits::MAX_TITLE_BYTES),
        route: None,
    };
    let (stop_sender, stop_signal) = watch::channel(false);
    let job = Box::new(PreparedJob {
        record: services.store.run_operation(|database| database.add_job(&record).map(|()| record)).await?,
        config_snapshot,
        // Each child has a separate job timeout and cancel timeout.
        limits: Limits {
            job_timeout: limits::NO_TIMEOUT,
            cancel_timeout: services.context.limits.cancel_timeout + EXTRA_CANCEL_TIMEOUT,
            ..services.context.limits
        },
        membership: Some(JobTreeMembership { name: kind.into(), ..JobTreeMembership::default() }),
        parent_guard: None,
        executor: PreparedExecutor::Group(GroupController::new(phases, stop_sender)),
    });
    let guard = services.event_loop.call_command(|reply| Command::BeginGroup { job, reply }).await??;
    Ok(Group { supervisor, job_id, session_id, stop_signal, guard })
}

impl Group {
    /// The record name under which a run lists its group's session.
    pub(crate) const OWN_SESSIONS: &str = run_files::GROUP_SESSIONS_RECORD;

    pub(crate) fn build_record_path(run_directory: &Path, name: &str, extension: &str) -> PathBuf {
        run_files::build_record_path(run_directory, name, extension)
    }

    /// Reads the sessions that are listed under `name`, oldest first.
    pub(crate) fn read_recorded_sessions(run_directory: &Path, name: &str) -> Vec<SessionId> {
        run_files::read_recorded_sessions(run_directory, name)
    }

    pub fn is_stopped(&self) -> bool {
        *self.stop_signal.borrow()
    }

    pub async fn wait_until_stopped(&self) {
        _ = self.stop_signal.clone().wait_for(|is_stopped| *is_stopped).await;
    }

    /// Starts a child job. If all sessions are busy, waits for an available session.
    pub async fn start_child(&self, name: &str, mut task: Task) -> Result<JobId> {
        let parent = Some(self.job_id.clone());
        task.kin = Some(JobTreeMembership { parent, name: name.into(), ..JobTreeMembership::default() });
        let event_loop = &self.get_services().event_loop;
        loop {
            match self.supervisor.start(task.clone()).await {
                Err(error) if error.code == Code::LimitReached => {}
                result => return result,
            }
            let mut changes = event_loop.subscribe_to_changes();
            while !self.is_stopped()
                && !event_loop.call_command(|reply| Command::CheckCapacity { reply }).await?
            {
                _ = changes.changed().await;
            }
        }
    }

    pub fn record_notice(&self, text: String) {
        self.get_services()
            .event_loop
            .send_command(Command::RecordNotice { job_id: self.job_id.clone(), text });
    }

    pub fn update_phase(&self, index: usize, mut phase: PhaseView) {
        let services = self.get_services();
        phase.error = phase.error.map(|error| services.context.masker.mask_error(error));
        services.event_loop.send_command(Command::UpdatePhase {
            job_id: self.job_id.clone(),
            index,
            phase: Box::new(phase),
        });
    }

    /// Exports the changes of a child's staged session to `patch_store`.
    pub async fn store_patch(&self, session_id: &SessionId, patch_store: PatchStore) -> Result<Patch> {
        let context = self.get_services().context.clone();
        let session_id = session_id.clone();
        run_blocking(move || match context.open_stage(&session_id)? {
            Some(stage) => stage.export_patch(&patch_store),
            None => Ok(Patch::default()),
        })
        .await
    }

    /// Makes `patch` the group's change set, which is reviewed and applied like an agent's change set.
    /// `source_hashes` identify the patches that were merged into it.
    pub async fn publish_changes(
        &self,
        patch_store: PatchStore,
        patch: Patch,
        source_hashes: Vec<String>,
    ) -> Result<()> {
        if patch.is_empty() {
            return Ok(());
        }
        self.get_services().set_has_changes(&self.session_id, true).await?;
        let directories = &self.get_services().context.directories;
        let stage_directory = directories.get_stage_directory(&self.session_id);
        let project_root = directories.project.clone();
        run_blocking(move || {
            Stage::create_from_patch(stage_directory, &project_root, &patch_store, &patch, source_hashes)
        })
        .await
    }

    fn get_services(&self) -> &Services {
        &self.supervisor.services
    }

    /// Runs `work` in a separate task, so that the group also ends if `work` panics.
    fn spawn_work<F>(self, work: impl FnOnce(Self) -> F) -> JobId
    where
        F: Future<Output = (String, Result<()>)> + Send + 'static,
    {
        let event_loop = self.get_services().event_loop.clone();
        let job_id = self.job_id.clone();
        let finished_id = self.job_id.clone();
        let guard = self.guard.clone();
        let work_task = tokio::spawn(work(self));
        tokio::spawn(async move {
            let (message, result) =
                work_task.await.unwrap_or_else(|_| (String::new(), Err(build_shutdown_error())));
            event_loop.send_command(Command::FinishGroup { job_id: finished_id, message, result, guard });
        });
        job_id
    }
}
