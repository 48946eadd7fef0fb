//! The sessions that have an agent process or a reservation, and the limit on the session count.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::AgentConnection;
use crate::api::{Code, JobId, Result, SessionId};
use crate::store::SessionLock;

/// The operations that the pool performs on an agent process.
pub(super) trait PooledAgent: Clone + PartialEq {
    /// Returns whether the process was asked to stop. It may still be running.
    fn is_stopped(&self) -> bool;
    fn has_exited(&self) -> bool;
    fn needs_restart_for_effort(&self, effort: &str) -> bool;
    fn stop_agent(&self);
}

impl PooledAgent for AgentConnection {
    fn is_stopped(&self) -> bool {
        AgentConnection::is_stopped(self)
    }

    fn has_exited(&self) -> bool {
        AgentConnection::has_exited(self)
    }

    fn needs_restart_for_effort(&self, effort: &str) -> bool {
        AgentConnection::needs_restart_for_effort(self, effort)
    }

    fn stop_agent(&self) {
        AgentConnection::stop_agent(self);
    }
}

/// `A` is the connection to an agent, and `L` is the lock that excludes other supervisors from a session.
pub(super) struct SessionPool<A = AgentConnection, L = Arc<SessionLock>> {
    sessions: HashMap<SessionId, LiveSession<A, L>>,
    max_process_count: usize,
    idle_timeout: Duration,
}

pub(crate) enum Reservation<A = AgentConnection, L = Arc<SessionLock>> {
    /// The session's agent process is reused.
    Live(A),
    /// A new process may start once all of `stopping_agents` have exited.
    Launch { stopping_agents: Vec<A>, lock: Option<L> },
}

pub(crate) struct SessionResources<A = AgentConnection, L = Arc<SessionLock>> {
    pub connection: Option<A>,
    pub lock: Option<L>,
}

struct LiveSession<A, L> {
    connection: Option<A>,
    lock: Option<L>,
    /// The session's latest job, under which events between turns are recorded.
    latest_job_id: Option<JobId>,
    activity: SessionActivity,
}

#[derive(Clone, Copy, PartialEq)]
enum SessionActivity {
    /// A job is starting, and its prompt is not sent yet.
    Reserved,
    RunningAgent,
    /// A group has no process, so it does not count toward the limit.
    RunningGroup,
    IdleSince(Instant),
}

impl<A: PooledAgent, L> LiveSession<A, L> {
    fn new(activity: SessionActivity) -> Self {
        Self { connection: None, lock: None, latest_job_id: None, activity }
    }

    fn get_running_job(&self) -> Option<&JobId> {
        match self.activity {
            SessionActivity::RunningAgent | SessionActivity::RunningGroup => self.latest_job_id.as_ref(),
            SessionActivity::Reserved | SessionActivity::IdleSince(_) => None,
        }
    }

    fn get_usable_connection(&self) -> Option<&A> {
        self.connection.as_ref().filter(|connection| !connection.is_stopped())
    }

    fn is_idle(&self) -> bool {
        matches!(self.activity, SessionActivity::IdleSince(_))
    }

    fn is_using_capacity(&self) -> bool {
        matches!(self.activity, SessionActivity::Reserved | SessionActivity::RunningAgent)
            || self.get_usable_connection().is_some()
    }
}

impl<A: PooledAgent, L: Clone> SessionPool<A, L> {
    pub(super) fn new(max_process_count: usize, idle_timeout: Duration) -> Self {
        Self { sessions: HashMap::new(), max_process_count, idle_timeout }
    }

    pub(super) fn reserve_session(
        &mut self,
        session_id: SessionId,
        effort: Option<&str>,
    ) -> Result<Reservation<A, L>> {
        let session = self.sessions.get(&session_id);
        if let Some(session) = session
            && !session.is_idle()
        {
            let activity = match session.get_running_job() {
                Some(job_id) => format!("is running job {job_id}"),
                None => "is starting a job".into(),
            };
            return Err(Code::SessionBusy.error(format!(
                "Session {session_id} {activity}. Wait for the job or cancel it, or start a new session."
            )));
        }
        if let Some(connection) = session.and_then(LiveSession::get_usable_connection)
            && effort.is_some_and(|effort| connection.needs_restart_for_effort(effort))
        {
            connection.stop_agent();
        }
        let reservation = if let Some(connection) = session.and_then(LiveSession::get_usable_connection) {
            Reservation::Live(connection.clone())
        } else {
            let mut stopping_agents = Vec::from_iter(self.evict_idle_agent()?);
            stopping_agents.extend(session.and_then(|session| session.connection.clone()));
            Reservation::Launch { stopping_agents, lock: session.and_then(|session| session.lock.clone()) }
        };
        let session = self.sessions.entry(session_id).or_insert(LiveSession::new(SessionActivity::Reserved));
        session.activity = SessionActivity::Reserved;
        Ok(reservation)
    }

    pub(super) fn has_capacity(&self) -> bool {
        !self.is_full() || self.iter_idle_agents().next().is_some()
    }

    fn is_full(&self) -> bool {
        self.sessions.values().filter(|session| session.is_using_capacity()).count() >= self.max_process_count
    }

    /// Yields the idle deadline and the connection of each idle agent that has not been stopped.
    fn iter_idle_agents(&self) -> impl Iterator<Item = (Instant, &A)> {
        self.sessions.values().filter_map(|session| {
            let SessionActivity::IdleSince(since) = session.activity else { return None };
            Some((since + self.idle_timeout, session.get_usable_connection()?))
        })
    }

    /// If the pool is full, stops the agent that has been idle longest.
    fn evict_idle_agent(&self) -> Result<Option<A>> {
        if !self.is_full() {
            return Ok(None);
        }
        let Some((_, connection)) = self.iter_idle_agents().min_by_key(|(deadline, _)| *deadline) else {
            return Err(Code::LimitReached.error(format!(
                "All {} sessions are busy. Wait for a job to end, cancel a job, or increase limits.sessions.",
                self.max_process_count
            )));
        };
        connection.stop_agent();
        Ok(Some(connection.clone()))
    }

    pub(super) fn attach_agent(&mut self, session_id: &SessionId, connection: A, lock: L) {
        if let Some(session) = self.sessions.get_mut(session_id) {
            session.connection = Some(connection);
            session.lock = Some(lock);
        }
    }

    /// Returns `false` if the session is not in the pool.
    pub(super) fn begin_agent_job(&mut self, session_id: &SessionId, job_id: JobId) -> bool {
        let Some(session) = self.sessions.get_mut(session_id) else { return false };
        session.latest_job_id = Some(job_id);
        session.activity = SessionActivity::RunningAgent;
        true
    }

    /// A group always has a new session, which needs no reservation.
    pub(super) fn begin_group_job(&mut self, session_id: SessionId, job_id: JobId) {
        let session =
            LiveSession { latest_job_id: Some(job_id), ..LiveSession::new(SessionActivity::RunningGroup) };
        self.sessions.insert(session_id, session);
    }

    pub(super) fn mark_idle(&mut self, session_id: &SessionId, now: Instant) {
        if let Some(session) = self.sessions.get_mut(session_id) {
            session.activity = SessionActivity::IdleSince(now);
        }
    }

    /// Removes the session if it is idle and has no process. Returns the latest job of a removed session.
    pub(super) fn remove_if_exited(&mut self, session_id: &SessionId) -> Option<JobId> {
        let session = self.sessions.get(session_id)?;
        if session.is_idle() && session.connection.as_ref().is_none_or(A::has_exited) {
            return self.sessions.remove(session_id)?.latest_job_id;
        }
        None
    }

    pub(super) fn remove_idle_session(&mut self, session_id: &SessionId) -> Result<SessionResources<A, L>> {
        if self.sessions.get(session_id).is_some_and(|session| !session.is_idle()) {
            return Err(Code::SessionBusy.error(format!(
                "Session {session_id} started a job concurrently. Retry closing the session."
            )));
        }
        Ok(match self.sessions.remove(session_id) {
            Some(session) => SessionResources { connection: session.connection, lock: session.lock },
            None => SessionResources { connection: None, lock: None },
        })
    }

    pub(super) fn find_connection(&self, session_id: &SessionId) -> Option<&A> {
        self.sessions.get(session_id)?.connection.as_ref()
    }

    pub(super) fn find_running_job(&self, session_id: &SessionId) -> Option<&JobId> {
        self.sessions.get(session_id)?.get_running_job()
    }

    /// Returns `None` if `connection` belongs to a process that has been replaced.
    pub(super) fn find_latest_job(&self, session_id: &SessionId, connection: &A) -> Option<&JobId> {
        let session = self.sessions.get(session_id)?;
        if session.connection.as_ref() == Some(connection) { session.latest_job_id.as_ref() } else { None }
    }

    pub(super) fn is_latest_job(&self, job_id: &JobId) -> bool {
        self.sessions.values().any(|session| session.latest_job_id.as_ref() == Some(job_id))
    }

    pub(super) fn find_idle_deadline(&self) -> Option<Instant> {
        self.iter_idle_agents().map(|(deadline, _)| deadline).min()
    }

    pub(super) fn stop_expired_agents(&self, now: Instant) {
        for (deadline, connection) in self.iter_idle_agents() {
            if deadline <= now {
                connection.stop_agent();
            }
        }
    }

    pub(super) fn stop_all_agents(&self) -> Vec<A> {
        let connections: Vec<_> =
            self.sessions.values().filter_map(|session| session.connection.clone()).collect();
        for connection in &connections {
            connection.stop_agent();
        }
        connections
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;

    const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

    #[derive(Default)]
    struct FakeProcess {
        is_stopped: Cell<bool>,
        has_exited: Cell<bool>,
    }

    #[derive(Clone, Default)]
    struct FakeAgent(Rc<FakeProcess>);

    impl PartialEq for FakeAgent {
        fn eq(&self, other: &Self) -> bool {
            Rc::ptr_eq(&self.0, &other.0)
        }
    }

    impl PooledAgent for FakeAgent {
        fn is_stopped(&self) -> bool {
            self.0.is_stopped.get()
        }

        fn has_exited(&self) -> bool {
            self.0.has_exited.get()
        }

        fn needs_restart_for_effort(&self, effort: &str) -> bool {
            effort == "high"
        }

        fn stop_agent(&self) {
            self.0.is_stopped.set(true);
        }
    }

    type TestPool = SessionPool<FakeAgent, &'static str>;

    fn start_session(pool: &mut TestPool) -> (SessionId, FakeAgent) {
        let session_id = SessionId::random();
        let agent = FakeAgent::default();
        pool.reserve_session(session_id.clone(), None).unwrap();
        pool.attach_agent(&session_id, agent.clone(), "lock");
        assert!(pool.begin_agent_job(&session_id, JobId::random()));
        (session_id, agent)
    }

    #[test]
    fn reservation_fails_when_session_or_pool_is_busy() {
        let mut pool = TestPool::new(1, IDLE_TIMEOUT);
        let (session_id, _) = start_session(&mut pool);
        assert!(!pool.has_capacity());
        assert_eq!(pool.remove_idle_session(&session_id).err().unwrap().code, Code::SessionBusy);
        assert_eq!(pool.reserve_session(session_id, None).err().unwrap().code, Code::SessionBusy);
        assert_eq!(pool.reserve_session(SessionId::random(), None).err().unwrap().code, Code::LimitReached);
    }

    #[test]
    fn reservation_evicts_longest_idle_agent_when_pool_is_full() {
        let mut pool = TestPool::new(2, IDLE_TIMEOUT);
        let (older_id, older_agent) = start_session(&mut pool);
        let (newer_id, newer_agent) = start_session(&mut pool);
        let now = Instant::now();
        pool.mark_idle(&older_id, now);
        pool.mark_idle(&newer_id, now + Duration::from_secs(1));
        let reservation = pool.reserve_session(SessionId::random(), None).unwrap();
        assert!(older_agent.is_stopped() && !newer_agent.is_stopped());
        let Reservation::Launch { stopping_agents, lock: None } = reservation else {
            panic!("expected a launch")
        };
        assert!(stopping_agents == [older_agent]);
    }

    #[test]
    fn reservation_reuses_idle_agent_unless_effort_needs_restart() {
        let mut pool = TestPool::new(1, IDLE_TIMEOUT);
        let (session_id, agent) = start_session(&mut pool);
        pool.mark_idle(&session_id, Instant::now());
        let reservation = pool.reserve_session(session_id.clone(), Some("low")).unwrap();
        assert!(matches!(reservation, Reservation::Live(connection) if connection == agent));

        pool.mark_idle(&session_id, Instant::now());
        let reservation = pool.reserve_session(session_id, Some("high")).unwrap();
        assert!(agent.is_stopped());
        assert!(matches!(reservation, Reservation::Launch { lock: Some("lock"), .. }));
    }

    #[test]
    fn group_uses_no_capacity() {
        let mut pool = TestPool::new(1, IDLE_TIMEOUT);
        pool.begin_group_job(SessionId::random(), JobId::random());
        assert!(pool.has_capacity());
    }

    #[test]
    fn idle_agent_stops_at_deadline_and_is_removed_after_exit() {
        let mut pool = TestPool::new(1, IDLE_TIMEOUT);
        let (session_id, agent) = start_session(&mut pool);
        let now = Instant::now();
        pool.mark_idle(&session_id, now);
        assert_eq!(pool.find_idle_deadline(), Some(now + IDLE_TIMEOUT));
        pool.stop_expired_agents(now);
        assert!(!agent.is_stopped());
        pool.stop_expired_agents(now + IDLE_TIMEOUT);
        assert!(agent.is_stopped());
        assert_eq!(pool.remove_if_exited(&session_id), None);
        agent.0.has_exited.set(true);
        assert!(pool.remove_if_exited(&session_id).is_some());
    }

    #[test]
    fn replaced_agent_has_no_job() {
        let mut pool = TestPool::new(1, IDLE_TIMEOUT);
        let (session_id, agent) = start_session(&mut pool);
        assert!(pool.find_latest_job(&session_id, &agent).is_some());
        pool.attach_agent(&session_id, FakeAgent::default(), "lock");
        assert_eq!(pool.find_latest_job(&session_id, &agent), None);
    }
}
