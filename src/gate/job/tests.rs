//! Drives the state machine with every kind of input in random orders.

mod requests;
mod turns;

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::api::StopReason;
use crate::gate::{ApprovalOutcome, BuiltInRule};

const REQUEST_COUNT: usize = 5;
const LIMITS: Limits = Limits {
    approval_timeout: Duration::from_secs(10),
    job_timeout: Duration::from_secs(30),
    handshake_timeout: Duration::ZERO,
    cancel_timeout: Duration::from_secs(3),
    idle_timeout: Duration::ZERO,
    backoff_delay: Duration::ZERO,
    max_session_count: 1,
    job_tokens: None,
    day_tokens: None,
    job_credits: None,
    day_credits: None,
};

#[derive(Clone, Debug)]
enum Step {
    Ask {
        verdict: PolicyDecision,
        can_allow_once: bool,
    },
    Decide {
        requests: Vec<usize>,
        decision: Decision,
        has_reason: bool,
    },
    /// The store reports a commit result, whether or not a commit was requested.
    Commit(usize, Option<Code>),
    Withdraw(usize),
    AdvanceClock(u64),
    EndTurn,
    Cancel,
    Crash,
}

fn build_step_strategy() -> impl Strategy<Value = Step> {
    let request = || 0..REQUEST_COUNT;
    let denial = PolicyDecision::Deny { rule: BuiltInRule::SecretFile.into(), reason: "no".into() };
    let verdict = prop::sample::select(vec![
        PolicyDecision::Ask,
        PolicyDecision::Ask,
        PolicyDecision::Allow { rule: BuiltInRule::SecretFile.into() },
        denial,
    ]);
    let decision = prop::sample::select(vec![Decision::Approve, Decision::Approve, Decision::Deny]);
    let failure =
        prop::sample::select(vec![None, None, None, Some(Code::StaleRequest), Some(Code::StorageError)]);
    prop_oneof![
        8 => (verdict, prop::bool::weighted(0.9)).prop_map(|(verdict, can_allow_once)| Step::Ask { verdict, can_allow_once }),
        10 => (prop::collection::vec(request(), 1..3), decision, any::<bool>())
            .prop_map(|(requests, decision, has_reason)| Step::Decide { requests, decision, has_reason }),
        10 => (request(), failure).prop_map(|(request, failure)| Step::Commit(request, failure)),
        1 => request().prop_map(Step::Withdraw),
        3 => (1..12u64).prop_map(Step::AdvanceClock),
        1 => Just(Step::EndTurn),
        1 => prop::sample::select(vec![Step::Cancel, Step::Crash]),
    ]
}

fn build_approval_id(request: usize) -> ApprovalId {
    request.to_string().into()
}

/// A model of the expected behavior, built only from the job's inputs and effects.
#[derive(Default)]
struct Observer {
    /// The requests that may still be allowed, each with its expiry and `can_allow_once`.
    pending_requests: HashMap<usize, (Instant, bool)>,
    approved: HashSet<usize>,
    request_count: usize,
    response_counts: HashMap<u64, usize>,
    allow_count: u32,
    denial_count: u32,
    has_ended: bool,
    end_count: usize,
}

impl Observer {
    fn apply_step(&mut self, job: &mut Job, step: Step, now: &mut Instant) {
        let mut committed_index = None;
        let input = match step.clone() {
            Step::Ask { verdict, can_allow_once } => {
                let request = self.request_count;
                self.request_count += 1;
                self.pending_requests.insert(request, (*now + LIMITS.approval_timeout, can_allow_once));
                if matches!(verdict, PolicyDecision::Allow { .. }) && can_allow_once {
                    self.approved.insert(request);
                }
                let pending_request = Arc::new(Request { can_allow_once, ..Request::default() });
                Input::Requested {
                    id: build_approval_id(request),
                    ticket: PendingRequestId(request as u64),
                    request: pending_request,
                    verdict,
                }
            }
            Step::Decide { requests, decision, has_reason } => {
                let ids = requests.into_iter().map(build_approval_id).collect();
                let reason = if has_reason { Some("reason".into()) } else { None };
                Input::Decide { ids, decision, by: Decider::Lead, reason, stale: Vec::new() }
            }
            Step::Commit(request, None) => {
                committed_index = Some(request);
                Input::Committed(build_approval_id(request), Ok(()))
            }
            Step::Commit(request, Some(code)) => {
                Input::Committed(build_approval_id(request), Err(code.error("failed")))
            }
            Step::Withdraw(request) => {
                self.pending_requests.remove(&request);
                Input::Withdrawn(PendingRequestId(request as u64))
            }
            // No tick is sent, because the timer may be late.
            Step::AdvanceClock(seconds) => return *now += Duration::from_secs(seconds),
            Step::EndTurn => {
                self.pending_requests.clear();
                Input::TurnEnded(Ok(StopReason::EndTurn))
            }
            Step::Cancel => Input::Stop(JobOutcome::Cancelled),
            Step::Crash => Input::Abort(Code::AgentExited.error("gone")),
        };
        self.has_ended |= matches!(step, Step::Cancel | Step::Crash)
            || self
                .pending_requests
                .iter()
                .any(|(request, (expires_at, _))| expires_at <= now && !self.approved.contains(request));
        let (effects, result) = job.apply_input(input, *now);
        if let (Step::Decide { requests, decision: Decision::Approve, .. }, Ok(())) = (step, result) {
            for request in requests {
                assert!(
                    self.pending_requests
                        .get(&request)
                        .is_some_and(|(expires_at, can_allow_once)| *expires_at > *now && *can_allow_once),
                    "approved too late"
                );
                assert!(self.approved.insert(request), "approved twice");
            }
        }
        for effect in effects {
            self.check_effect(effect, committed_index);
        }
    }

    fn check_effect(&mut self, effect: Effect, committed_index: Option<usize>) {
        let ticket = match effect {
            Effect::Allow(grant) => {
                let request = grant.get_request_id().0 as usize;
                assert!(self.approved.contains(&request), "an allow without a decision");
                assert_eq!(Some(request), committed_index, "an allow without a commit");
                assert!(self.pending_requests.contains_key(&request) && !self.has_ended, "a late allow");
                self.allow_count += 1;
                grant.get_request_id()
            }
            Effect::Deny { ticket, .. } | Effect::CancelRequest(ticket) => ticket,
            Effect::Record(JobEvent::Decision { decision: ApprovalOutcome::Deny, .. }) => {
                return self.denial_count += 1;
            }
            Effect::End(_) => {
                self.end_count += 1;
                self.has_ended = true;
                return;
            }
            _ => return,
        };
        self.pending_requests.remove(&(ticket.0 as usize));
        *self.response_counts.entry(ticket.0).or_default() += 1;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn allow_is_never_duplicate_late_or_undecided_for_any_input_order(steps in prop::collection::vec(build_step_strategy(), 1..40)) {
        let mut now = Instant::now();
        let (mut job, mut observer) = (Job::new(LIMITS, now), Observer::default());
        for step in steps.into_iter().chain([Step::Crash]) {
            observer.apply_step(&mut job, step, &mut now);
        }
        prop_assert_eq!(observer.end_count, 1);
        prop_assert_eq!(observer.response_counts.len(), observer.request_count, "a request was never answered");
        prop_assert!(observer.response_counts.values().all(|count| *count == 1), "a request was answered twice");
        prop_assert_eq!((job.build_partial_result().approved, job.build_partial_result().denied), (observer.allow_count, observer.denial_count));
    }
}

/// A job with a simulated clock.
struct JobDriver {
    job: Job,
    start: Instant,
    now: Instant,
}

impl JobDriver {
    fn new() -> Self {
        Self::with_limits(LIMITS)
    }

    fn with_limits(limits: Limits) -> Self {
        let start = Instant::now();
        Self { job: Job::new(limits, start), start, now: start }
    }

    fn set_clock(&mut self, second: u64) -> &mut Self {
        self.now = self.start + Duration::from_secs(second);
        self
    }

    fn get_deadline_seconds(&self) -> Option<u64> {
        self.job.get_deadline().map(|deadline| (deadline - self.start).as_secs())
    }

    fn try_input(&mut self, input: Input) -> Result<Vec<Effect>> {
        let (effects, result) = self.job.apply_input(input, self.now);
        result.map(|()| effects)
    }

    #[track_caller]
    fn send_input(&mut self, input: Input) -> Vec<Effect> {
        self.try_input(input).unwrap()
    }

    fn submit_request(&mut self, index: usize, request: Request, verdict: PolicyDecision) -> Vec<Effect> {
        let ticket = PendingRequestId(index as u64);
        let request = Arc::new(request);
        self.send_input(Input::Requested { id: build_approval_id(index), ticket, request, verdict })
    }

    fn request_approval(&mut self, index: usize, request: Request) -> Vec<Effect> {
        self.submit_request(index, request, PolicyDecision::Ask)
    }

    fn decide_request(&mut self, index: usize, decision: Decision, by: Decider) -> Result<Vec<Effect>> {
        self.try_input(Input::Decide {
            ids: vec![build_approval_id(index)],
            decision,
            by,
            reason: None,
            stale: Vec::new(),
        })
    }

    fn approve_request(&mut self, index: usize) -> Result<(), Code> {
        self.decide_request(index, Decision::Approve, Decider::Lead).map(drop).map_err(|error| error.code)
    }

    fn ask_question(&mut self, index: usize) -> Vec<Effect> {
        let id = build_question_id(index);
        let text = "Which?".into();
        self.send_input(Input::QuestionAsked(QuestionView {
            id,
            text,
            from: None,
            choices: vec![],
            expires_in: None,
        }))
    }

    fn end_turn(&mut self, reason: StopReason) -> Vec<Effect> {
        self.send_input(Input::TurnEnded(Ok(reason)))
    }
}

fn build_question_id(index: usize) -> QuestionId {
    index.to_string().into()
}

fn build_request() -> Request {
    Request { command: Some("make".into()), can_allow_once: true, ..Request::default() }
}

#[track_caller]
fn get_outcome(effects: &[Effect]) -> &JobOutcome {
    let Some(Effect::End(outcome)) = effects.last() else { panic!("no end: {effects:?}") };
    outcome
}

#[track_caller]
fn get_failure_code(effects: &[Effect]) -> Option<Code> {
    get_outcome(effects).get_error().map(|error| error.code)
}
