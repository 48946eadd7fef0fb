//! Creates a session's workspace and agent process, for both a job start and a probe.

use std::sync::Arc;

use crate::agent::{self, Agent, AgentConnection, LaunchConfig};
use crate::api::{JobId, Result, SessionId, SessionPermissions, Tool};
use crate::supervisor::async_support::run_blocking;
use crate::supervisor::context::{ConfigSnapshot, SessionContext, WorkspaceSource, build_sandbox};
use crate::supervisor::event_loop::{Command, Reservation, ReservedSession};
use crate::supervisor::services::Services;
use crate::supervisor::sessions::{lock_session, remove_unstored_session};
use crate::workspace::{Patch, PatchStore};

#[derive(Clone)]
pub(super) struct SessionLaunch {
    pub session_id: SessionId,
    pub agent: Arc<Agent>,
    pub permissions: SessionPermissions,
    /// The session ID that the agent assigned, or `None` for a new session.
    pub resumed_conversation_id: Option<String>,
    pub config_snapshot: Arc<ConfigSnapshot>,
    pub effort: Option<String>,
    pub tools: Vec<Arc<dyn Tool>>,
    pub base_patch: Option<(PatchStore, Arc<Patch>)>,
}

impl SessionLaunch {
    pub(super) fn is_new_session(&self) -> bool {
        self.resumed_conversation_id.is_none()
    }

    pub(super) async fn reserve_session(
        &self,
        services: &Services,
        parent_id: Option<JobId>,
    ) -> Result<ReservedSession> {
        let session_id = self.session_id.clone();
        let effort = self.effort.clone();
        services
            .event_loop
            .call_command(|reply| Command::ReserveSession { session_id, effort, parent_id, reply })
            .await?
    }

    /// Releases the reservation of a start that created no job. Removes a new session completely.
    pub(super) async fn release_session(&self, services: &Services) -> Result<()> {
        let session_id = self.session_id.clone();
        let should_stop_agent = self.is_new_session();
        let build_command = |reply| Command::ReleaseSession { session_id, should_stop_agent, reply };
        let result = services.event_loop.call_command(build_command).await;
        if self.is_new_session() {
            if let Ok(Some(connection)) = &result {
                connection.wait_for_exit().await;
            }
            remove_unstored_session(services, self.session_id.clone()).await;
        }
        result.map(drop)
    }

    /// Acquires the session's lock before any of its directories exists, so that cleanup skips them.
    pub(super) async fn lock_reservation(
        &self,
        services: &Services,
        mut reservation: Reservation,
    ) -> Result<Reservation> {
        if let Reservation::Launch { lock, .. } = &mut reservation {
            *lock = Some(lock_session(services, &self.session_id, lock.take()).await?);
        }
        Ok(reservation)
    }

    pub(super) async fn create_session_context(&self, services: &Services) -> Result<Arc<SessionContext>> {
        let context = services.context.clone();
        let launch = self.clone();
        run_blocking(move || {
            let source =
                WorkspaceSource { is_new: launch.is_new_session(), base_patch: launch.base_patch.as_ref() };
            SessionContext::new(
                &context,
                &launch.session_id,
                &launch.permissions,
                source,
                &launch.config_snapshot,
            )
        })
        .await
        .map(Arc::new)
    }

    /// Returns the session's live agent, or launches an agent that resumes the session's conversation.
    pub(super) async fn connect_agent(
        &self,
        services: &Services,
        reservation: Reservation,
        session: &Arc<SessionContext>,
    ) -> Result<AgentConnection> {
        let (stopping_agents, held_lock) = match reservation {
            Reservation::Live(connection) => return Ok(connection),
            Reservation::Launch { stopping_agents, lock } => (stopping_agents, lock),
        };
        futures::future::join_all(stopping_agents.iter().map(AgentConnection::wait_for_exit)).await;
        let lock = lock_session(services, &self.session_id, held_lock).await?;
        let event_sink = services.event_loop.create_agent_sink(self.session_id.clone());
        let connection =
            agent::launch_agent(self.build_launch_config(services, session).await, event_sink).await?;
        if let Some(stage) = session.stage.clone() {
            run_blocking(move || stage.record_agent_processes()).await;
        }
        let session_id = self.session_id.clone();
        let build_command =
            |reply| Command::AttachAgent { session_id, connection: connection.clone(), lock, reply };
        if let Err(error) = services.event_loop.call_command(build_command).await {
            connection.stop_agent();
            return Err(error);
        }
        Ok(connection)
    }

    async fn build_launch_config(&self, services: &Services, session: &Arc<SessionContext>) -> LaunchConfig {
        let sandbox = run_blocking({
            let context = services.context.clone();
            let session = session.clone();
            let config_snapshot = self.config_snapshot.clone();
            move || build_sandbox(&context, &session, &config_snapshot)
        })
        .await;
        let context = &services.context;
        LaunchConfig {
            agent: self.agent.clone(),
            denies_commands: self.permissions.denies_commands,
            tools: self.tools.clone(),
            effort: self.effort.clone(),
            workspace: session.workspace.clone(),
            support_directory: context.directories.get_support_directory(&self.session_id),
            access: session.access,
            sandbox,
            session_directory: context.directories.get_session_directory(&self.session_id),
            home_directory: Some(context.directories.user.home.clone()),
            helper_executable: context.helper_executable.clone(),
            resumed_conversation_id: self.resumed_conversation_id.clone(),
            handshake_timeout: context.limits.handshake_timeout,
            policy_evaluator: session.clone(),
        }
    }
}
