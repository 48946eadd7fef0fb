//! Starts jobs. This module performs all slow work that precedes the prompt, outside the event loop.

mod attachments;
mod launch;
mod request_locks;

use std::path::PathBuf;
use std::sync::Arc;

use attachments::DiffRecipient;
use launch::SessionLaunch;
pub(super) use request_locks::RequestIdLocks;
use serde_json::json;

use super::async_support::run_blocking;
use super::context::{ConfigSnapshot, SessionContext};
use super::control_server::register_instance;
use super::event_loop::{
    ChildGuard, Command, PreparedAgent, PreparedExecutor, PreparedJob, Reservation, ReservedSession,
};
use super::hooks::run_start_hooks;
use super::services::Services;
use super::task::Task;
use crate::agent::AgentConnection;
use crate::api::{
    Access, Code, JobId, ModelRow, Result, RouteView, SessionId, SessionPermissions, Usage, limits,
};
use crate::gate::Limits;
use crate::store::{NewJob, StoredSession};
use crate::text;
use crate::workspace::Baseline;

/// The data that an agent reports in its handshake.
pub struct ProbeResult {
    /// The agent's version, if it reports one.
    pub version: Option<String>,
    /// The models that the agent offers.
    pub models: Vec<ModelRow>,
}

/// A task with the settings that are resolved before the agent launches.
struct ResolvedTask {
    task: Task,
    launch: SessionLaunch,
    /// The model that the caller or a `route` hook requested.
    model: Option<String>,
    parent_guard: Option<ChildGuard>,
}

/// If `task` repeats the `request_id` of an earlier start, returns that start's job.
pub(super) async fn start_job(
    services: &Services,
    request_locks: &RequestIdLocks,
    task: Task,
) -> Result<JobId> {
    let Some(request_id) = task.request_id.clone() else { return start_new_job(services, task).await };
    let _request_guard = request_locks.acquire_lock(&request_id).await;
    let digest = task.compute_digest();
    if let Some(job_id) = services.find_job_by_request_id(&request_id, &digest).await? {
        return Ok(job_id);
    }
    match start_new_job(services, task).await {
        Ok(job_id) => Ok(job_id),
        // Another supervisor may have started the same request first.
        Err(error) => services.find_job_by_request_id(&request_id, &digest).await?.ok_or(error),
    }
}

async fn start_new_job(services: &Services, task: Task) -> Result<JobId> {
    let context = &services.context;
    let resumed_session = match &task.session {
        Some(session_id) => Some(load_resumable_session(services, session_id, &task).await?),
        None => None,
    };
    let agent_name = resumed_session.as_ref().map(|session| &session.agent).or(task.agent.as_ref());
    let agent = context.catalog.find_agent(agent_name.unwrap_or(&context.default_agent))?;
    let config_snapshot = load_config_snapshot(services).await?;
    let hook_input =
        json!({"prompt": task.prompt, "sessionId": task.session, "agent": agent.name, "model": task.model});
    let routed_model = run_start_hooks(context, &config_snapshot.config.hooks, hook_input).await?;
    let launch = SessionLaunch {
        session_id: task.session.clone().unwrap_or_else(SessionId::random),
        agent,
        permissions: resumed_session
            .as_ref()
            .map_or_else(|| task.build_permissions(), |session| session.permissions.clone()),
        resumed_conversation_id: resumed_session.map(|session| session.agent_session_id),
        config_snapshot,
        effort: task.effort.clone(),
        tools: task.tools.clone(),
        base_patch: task.base.clone(),
    };
    let parent_id = task.kin.as_ref().and_then(|membership| membership.parent.clone());
    // This function holds the guard until a failed start has terminated its process.
    let ReservedSession { reservation, parent_guard } = launch.reserve_session(services, parent_id).await?;

    let model = task.model.clone().or(routed_model);
    let resolved = ResolvedTask { task, launch: launch.clone(), model, parent_guard: parent_guard.clone() };
    match prepare_job(services, resolved, reservation).await {
        Ok(job) => {
            let job_id = job.record.id.clone();
            services
                .event_loop
                .call_command(|reply| Command::BeginJob { job: Box::new(job), reply })
                .await??;
            Ok(job_id)
        }
        Err(error) => {
            launch.release_session(services).await?;
            Err(context.masker.mask_error(error))
        }
    }
}

/// Starts an agent as a job with `access` would, and stops it without sending a prompt.
pub(super) async fn probe_agent(
    services: &Services,
    agent_name: Option<&str>,
    access: Access,
) -> Result<ProbeResult> {
    let context = &services.context;
    let launch = SessionLaunch {
        session_id: SessionId::random(),
        agent: context.catalog.find_agent(agent_name.unwrap_or(&context.default_agent))?,
        permissions: SessionPermissions { access, ..SessionPermissions::default() },
        resumed_conversation_id: None,
        config_snapshot: load_config_snapshot(services).await?,
        effort: None,
        tools: Vec::new(),
        base_patch: None,
    };
    let reservation = launch.reserve_session(services, None).await?.reservation;
    let probe = async {
        register_instance(services).await?;
        let reservation = launch.lock_reservation(services, reservation).await?;
        let session_context = launch.create_session_context(services).await?;
        let connection = launch.connect_agent(services, reservation, &session_context).await?;
        Ok(ProbeResult { models: connection.list_models(), version: connection.get_agent_version() })
    };
    let result = probe.await.map_err(|error| context.masker.mask_error(error));
    launch.release_session(services).await?;
    result
}

/// Fails if the catalog has agents from a project configuration that is no longer current and trusted.
pub(super) async fn load_config_snapshot(services: &Services) -> Result<Arc<ConfigSnapshot>> {
    let context = services.context.clone();
    let snapshot = run_blocking(move || context.config_reloader.load_snapshot()).await?;
    if let Some(digest) = &services.context.agents_digest
        && snapshot.get_agents_digest() != Some(digest)
    {
        return Err(Code::UnsafeProject.error(
            "The project's configuration defined agents, and has since changed or become untrusted. Restart the server.",
        ));
    }
    Ok(snapshot)
}

async fn load_resumable_session(
    services: &Services,
    session_id: &SessionId,
    task: &Task,
) -> Result<StoredSession> {
    let (session, is_closed) = services.load_session(session_id).await?;
    if is_closed || session.agent_session_id.is_empty() {
        return Err(Code::UnknownSession.error(format!(
            "Session {session_id} was closed, on request or by retention.megabytes. Omit sessionId to start a new session."
        )));
    }
    if task.agent.as_ref().is_some_and(|agent| !agent.eq_ignore_ascii_case(&session.agent)) {
        return Err(Code::InvalidArgument.error(format!(
            "Session {session_id} belongs to agent `{}`. Omit `agent`, or start a new session.",
            session.agent
        )));
    }
    let SessionPermissions { access, files, .. } = &session.permissions;
    if task.access.is_some_and(|requested| requested != *access)
        || (task.files.is_some() && task.files != *files)
    {
        return Err(Code::InvalidArgument.error(format!(
            "Session {session_id} cannot change its access ({}) or its files. Omit `access` and `files`, or start a new session.",
            text::get_wire_name(access)
        )));
    }
    Ok(session)
}

async fn prepare_job(
    services: &Services,
    resolved: ResolvedTask,
    reservation: Reservation,
) -> Result<PreparedJob> {
    let ResolvedTask { task, launch, .. } = &resolved;
    let context = &services.context;
    warm_up_sandbox(services, launch.config_snapshot.clone());
    let instance_directory = register_instance(services).await?;
    let reservation = launch.lock_reservation(services, reservation).await?;
    let initial_daily_usage = check_day_budget(services).await?;

    let mut preamble_sections = Vec::new();
    if launch.is_new_session() {
        let snapshot = &launch.config_snapshot;
        preamble_sections.extend(snapshot.policy.build_preamble(&launch.agent.name, &snapshot.guidance));
    }
    preamble_sections.extend(task.briefing.clone());
    if let Some(source) = task.diff.clone() {
        let recipient = DiffRecipient {
            agent_name: launch.agent.name.clone(),
            permissions: launch.permissions.clone(),
            config_snapshot: launch.config_snapshot.clone(),
        };
        preamble_sections.push(
            attachments::build_attachment(services, source, recipient, instance_directory.clone()).await?,
        );
    }

    let session_context = launch.create_session_context(services).await?;
    let (connection, baseline) = tokio::join!(
        launch.connect_agent(services, reservation, &session_context),
        capture_baseline(session_context.clone(), instance_directory),
    );
    let connection = connection?;
    if !launch.is_new_session() {
        let session_id = launch.session_id.clone();
        let code = services
            .store
            .run_operation(move |database| database.find_latest_error_code(&session_id))
            .await?;
        preamble_sections.extend(code.and_then(get_follow_up_notice).map(String::from));
    }
    fill_overlay_directories(connection.clone()).await?;
    let route = select_model(services, &connection, &resolved).await?;

    let ResolvedTask { task, launch, parent_guard, .. } = resolved;
    let record = NewJob {
        id: JobId::random(),
        session: StoredSession {
            id: launch.session_id,
            agent: launch.agent.name.clone(),
            agent_session_id: connection.get_conversation_id(),
            permissions: launch.permissions,
        },
        request_digest: task.compute_digest(),
        request_id: task.request_id,
        route: task.routing.zip(route),
        task: text::truncate_middle(&context.masker.mask_text(task.prompt.trim()), limits::MAX_TITLE_BYTES),
    };
    let record = services.store.run_operation(|database| database.add_job(&record).map(|()| record)).await?;
    let job_timeout = task.timeout.unwrap_or(context.limits.job_timeout).min(limits::NO_TIMEOUT);
    let preamble = if preamble_sections.is_empty() { None } else { Some(preamble_sections.join("\n\n")) };
    let agent = PreparedAgent { connection, preamble, prompt: task.prompt, baseline, initial_daily_usage };
    Ok(PreparedJob {
        record,
        config_snapshot: launch.config_snapshot,
        limits: Limits { job_timeout, ..context.limits },
        membership: task.kin,
        parent_guard,
        executor: PreparedExecutor::Agent(Box::new(agent)),
    })
}

/// Probes the sandbox in the background, because the probe takes as long as all preceding start steps.
/// The later call of `select_backend` reports any error.
fn warm_up_sandbox(services: &Services, config_snapshot: Arc<ConfigSnapshot>) {
    let context = services.context.clone();
    tokio::task::spawn_blocking(move || context.select_backend(&config_snapshot));
}

/// Returns today's usage if a daily budget is set, and otherwise zero.
async fn check_day_budget(services: &Services) -> Result<Usage> {
    if !services.context.limits.has_day_budget() {
        return Ok(Usage::default());
    }
    let daily_usage = services.store.run_operation(|database| database.read_usage_today()).await?;
    services.context.limits.check_remaining_day_budget(daily_usage)?;
    Ok(daily_usage)
}

async fn capture_baseline(session: Arc<SessionContext>, temporary_directory: PathBuf) -> Baseline {
    run_blocking(move || match session.access {
        Access::Write => {
            Baseline::capture_workspace(session.repository.as_ref(), &session.workspace, &temporary_directory)
        }
        _ => Baseline::from_stage(session.stage.clone()),
    })
    .await
}

async fn fill_overlay_directories(connection: AgentConnection) -> Result<()> {
    run_blocking(move || connection.fill_overlay_directories()).await.map_err(|error| {
        Code::StorageError.error(format!("Cannot expose the files of .github/hooks to the sandbox: {error}."))
    })
}

/// Returns the selected route if the task has a `routing`.
async fn select_model(
    services: &Services,
    connection: &AgentConnection,
    resolved: &ResolvedTask,
) -> Result<Option<RouteView>> {
    let ResolvedTask { task, launch, model, .. } = resolved;
    let timeout = services.context.limits.handshake_timeout;
    if let Some(routing) = &task.routing {
        return connection.select_route(routing, timeout).await.map(Some);
    }
    let mut previous_model = None;
    if let Some(model) = model {
        previous_model = connection.list_models().into_iter().find(|row| row.default);
        match launch.config_snapshot.build_routing_table().find_tier_models(model) {
            Some(tier_models) => connection.select_tier(model, &tier_models, timeout).await?,
            None => connection.select_model(model, timeout).await?,
        }
    }
    if let Some(effort) = &task.effort
        && let Err(error) = connection.select_effort(effort, timeout).await
    {
        // A rejected follow-up must leave its session unchanged.
        if let Some(previous_model) = previous_model
            && let Err(restore_error) = connection.select_model(&previous_model.id, timeout).await
        {
            tracing::warn!(
                "cannot restore the session's model `{}`: {}",
                previous_model.id,
                text::get_wire_name(&restore_error.code)
            );
        }
        return Err(error);
    }
    Ok(None)
}

/// Explains why the previous job's pending tool calls failed. An agent reports them to its model as denied.
fn get_follow_up_notice(previous_error: Code) -> Option<&'static str> {
    match previous_error {
        Code::Interrupted | Code::AgentExited => Some(
            "The previous job was interrupted before it finished. Tool calls that were still waiting for approval did not \
             run. Nobody denied them, whatever their results say, so you may request them again. Tool calls that were \
             already running may be incomplete: check the current state first.",
        ),
        Code::ApprovalExpired => Some(
            "The previous job stopped because a request or question expired without an answer. Nobody denied it, \
             whatever its result says, so you may ask again.",
        ),
        _ => None,
    }
}
