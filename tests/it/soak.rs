//! Runs many concurrent jobs, each with a random scenario. `SOAK_JOBS` and `SOAK_SEED` configure the run.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::floods::{CHUNK_END, CHUNK_START, build_raw_output_step};
use crate::support::*;

const SESSION_COUNT: usize = 64;
/// All sessions are closed after each round, and the server's remaining resources are counted.
const ROUND_COUNT: usize = 4;
/// The store's cache and the heap grow during these jobs, so a shorter run detects only a large leak.
const WARM_UP_JOB_COUNT: usize = 5000;
const MAX_WARM_UP_GROWTH_KIB: usize = 10 << 10;
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scenario {
    Approve,
    Deny,
    DenyWithReason,
    Cancel,
    Steer,
    Flood,
    Expire,
    Crash,
    CrashWhileAsking,
}

impl Scenario {
    fn from_percent(percent: u32) -> Self {
        match percent {
            0..40 => Self::Approve,
            40..55 => Self::Deny,
            55..65 => Self::DenyWithReason,
            65..78 => Self::Cancel,
            78..90 => Self::Steer,
            90..94 => Self::Flood,
            94..96 => Self::Expire,
            96..98 => Self::Crash,
            _ => Self::CrashWhileAsking,
        }
    }

    fn build_script(self, file: &str) -> Value {
        let exit = json!({"action": "exit", "status": 3});
        match self {
            Self::Flood => json!([
                build_raw_output_step(CHUNK_START, "x", 200, CHUNK_END, 2000),
                build_write_action(file)
            ]),
            Self::Crash => json!([build_write_action(file), exit]),
            Self::CrashWhileAsking => {
                json!({"action": "together", "scripts": [build_write_action(file), exit]})
            }
            _ => build_write_action(file),
        }
    }

    /// Returns the final status or error code. Under high load, any request can also expire.
    fn get_expected_outcome(self) -> &'static str {
        match self {
            Self::Cancel => "cancelled",
            Self::Expire => "approval_expired",
            Self::Crash | Self::CrashWhileAsking => "agent_exited",
            _ => "completed",
        }
    }
}

struct SoakJob {
    file: String,
    scenario: Scenario,
    /// The latest view of the job.
    view: Value,
    is_steered: bool,
    /// The approval and the decision of the call that is in progress.
    pending_decision: Option<(String, &'static str)>,
}

struct SoakDriver {
    client: TestClient,
    random: TestRng,
    started_count: usize,
    calls: HashMap<u64, SoakJob>,
    undecided_jobs: VecDeque<(Instant, SoakJob)>,
    /// The decisions that the server accepted, keyed by approval ID.
    decisions: HashMap<String, &'static str>,
    approved_files: HashSet<String>,
    outcome_counts: BTreeMap<(Scenario, String), usize>,
}

impl SoakDriver {
    fn run_round(&mut self, job_count: usize) {
        let final_count = self.started_count + job_count;
        for _ in 0..SESSION_COUNT {
            self.start_job(&Value::Null);
        }
        while let Some(job) = self.receive_job_update() {
            if !job.view["result"].is_object() {
                self.advance_job(job);
                continue;
            }
            let outcome = job.view["error"]["code"].as_str().or(job.view["status"].as_str()).unwrap();
            assert!(
                [job.scenario.get_expected_outcome(), "approval_expired"].contains(&outcome),
                "{:?}: {}",
                job.scenario,
                job.view
            );
            *self.outcome_counts.entry((job.scenario, outcome.into())).or_default() += 1;
            if self.started_count < final_count {
                self.start_job(&job.view["sessionId"]);
            } else {
                self.client
                    .call_expecting_success("close_session", json!({"sessionId": job.view["sessionId"]}));
            }
        }
    }

    fn start_job(&mut self, session: &Value) {
        self.started_count += 1;
        let file = format!("f{}", self.started_count);
        let scenario = Scenario::from_percent(self.random.next_u32() % 100);
        let arguments = json!({"prompt": scenario.build_script(&file).to_string(), "sessionId": session});
        self.begin_call(
            "start",
            arguments,
            SoakJob { file, scenario, view: Value::Null, is_steered: false, pending_decision: None },
        );
    }

    fn advance_job(&mut self, mut job: SoakJob) {
        let job_arguments = json!({"jobId": job.view["jobId"]});
        let Some(approval) = job.view["approvals"][0]["id"].as_str().map(String::from) else {
            return self.begin_call("status", job_arguments, job);
        };
        let (choice, reason) = match job.scenario {
            Scenario::Expire | Scenario::CrashWhileAsking => {
                return self.undecided_jobs.push_back((Instant::now(), job));
            }
            Scenario::Cancel => return self.begin_call("cancel", job_arguments, job),
            Scenario::Steer if !job.is_steered => {
                job.is_steered = true;
                return self.begin_call(
                    "steer",
                    merge_json(job_arguments, json!({"message": "and more"})),
                    job,
                );
            }
            Scenario::Deny => ("deny", None),
            Scenario::DenyWithReason => ("deny", Some("not that")),
            _ => ("approve", None),
        };
        job.pending_decision = Some((approval, choice));
        self.begin_call(
            "decide",
            merge_json(build_decision_arguments(&job.view, choice), json!({"reason": reason})),
            job,
        );
    }

    fn begin_call(&mut self, tool: &str, mut arguments: Value, job: SoakJob) {
        if tool != "cancel" {
            arguments["waitMs"] = LONG_WAIT_MS.into();
        }
        self.calls.insert(self.client.host.begin_call(&format!("copilot_{tool}"), arguments).unwrap(), job);
    }

    /// Returns the next job that has a new view, or `None` when all jobs have ended.
    fn receive_job_update(&mut self) -> Option<SoakJob> {
        if self.calls.is_empty()
            || self.undecided_jobs.front().is_some_and(|(since, _)| since.elapsed() > APPROVAL_TIMEOUT)
        {
            let (_, job) = self.undecided_jobs.pop_front()?;
            return Some(SoakJob { view: self.client.wait_for_completion(&job.view), ..job });
        }
        let response = self.client.host.receive_message(|message| message.get("method").is_none()).unwrap();
        let call = response["id"].as_u64().unwrap();
        self.client.host.unread_messages.push_front(response);
        let reply = self.client.host.finish_call(call).unwrap();
        let mut job = self.calls.remove(&call).unwrap();
        let pending_decision = job.pending_decision.take();
        if reply.is_error {
            assert!(job.view.is_object(), "a start was refused: {}", reply.text);
            job.view = self.client.wait_for_completion(&job.view);
            assert_eq!(job.view["error"]["code"], "approval_expired", "{}", reply.text);
            return Some(job);
        }
        if let Some((approval, choice)) = pending_decision {
            if choice == "approve" {
                self.approved_files.insert(job.file.clone());
            }
            self.decisions.insert(approval, choice);
        }
        Some(SoakJob { view: merge_json(json!({"sessionId": job.view["sessionId"]}), reply.json), ..job })
    }

    fn list_proc_entries(&self, directory: &str) -> Vec<std::path::PathBuf> {
        let directory = format!("/proc/{}/{directory}", self.client.host.server.id());
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// Zombies are included. A reaper exits only after all its descendants have exited.
    fn has_children(&self) -> bool {
        let read_children = |task: &std::path::PathBuf| fs::read_to_string(task.join("children"));
        self.list_proc_entries("task")
            .iter()
            .any(|task| read_children(task).is_ok_and(|list| !list.is_empty()))
    }
}

fn read_count_variable(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn random_scenarios_record_every_approval_and_leak_nothing() {
    let job_count = read_count_variable("SOAK_JOBS", 400);
    let seed = read_count_variable("SOAK_SEED", 1);
    let project = TestProject::with_config(&format!(
        "[limits]\nsessions = {SESSION_COUNT}\nhandshake_seconds = 60\napproval_seconds = {}",
        APPROVAL_TIMEOUT.as_secs()
    ));
    let mut driver = SoakDriver {
        client: project.connect_client(),
        random: TestRng::from_seed(RngAlgorithm::ChaCha, &(seed as u64).to_le_bytes().repeat(4)),
        started_count: 0,
        calls: HashMap::new(),
        undecided_jobs: VecDeque::new(),
        decisions: HashMap::new(),
        approved_files: HashSet::new(),
        outcome_counts: BTreeMap::new(),
    };
    let mut descriptor_count = usize::MAX;
    let mut memory = Vec::new();
    for _ in 0..ROUND_COUNT {
        driver.run_round(job_count / ROUND_COUNT);
        wait_until("every process to end", || !driver.has_children());
        wait_until("every descriptor to be closed", || {
            driver.list_proc_entries("fd").len() <= descriptor_count
        });
        descriptor_count =
            driver.list_proc_entries("fd").len().max(if memory.is_empty() { 0 } else { descriptor_count });
        memory.push(driver.client.read_memory_kib("RssAnon"));
        println!("{} jobs: {descriptor_count} descriptors, {memory:?} KiB", driver.started_count);
    }
    println!("{:?}", driver.outcome_counts);
    let allowed_growth_kib =
        if job_count / 2 < WARM_UP_JOB_COUNT { MAX_WARM_UP_GROWTH_KIB } else { memory[1] / 4 };
    assert!(memory[ROUND_COUNT - 1] <= memory[1] + allowed_growth_kib, "memory grows: {memory:?} KiB");
    let scenarios: HashSet<_> = driver
        .outcome_counts
        .keys()
        .filter(|(scenario, outcome)| scenario.get_expected_outcome() == outcome)
        .map(|(scenario, _)| *scenario as u8)
        .collect();
    assert_eq!(
        scenarios.len(),
        Scenario::CrashWhileAsking as usize + 1,
        "a scenario never reached its expected outcome: {:?}",
        driver.outcome_counts
    );
    assert_eq!(driver.client.call_expecting_success("status", json!({}))["jobs"], json!([]));
    assert_audit_log_matches(&project, &driver);
}

fn assert_audit_log_matches(project: &TestProject, driver: &SoakDriver) {
    let files = fs::read_dir(&project.project).unwrap().map(|file| file.unwrap().file_name().into_string());
    assert_eq!(files.map(Result::unwrap).collect::<HashSet<_>>(), driver.approved_files);
    let allow_count =
        project.read_permission_responses().iter().filter(|answer| answer.starts_with("allow")).count();
    assert_eq!(allow_count, driver.approved_files.len());

    let audit_log = project.read_audit_log(&["--last", "100000000"]);
    let list_entries = |entry_type| audit_log.iter().filter(move |entry| entry["type"] == entry_type);
    let ids = |entry_type| {
        let mut ids: Vec<_> =
            list_entries(entry_type).map(|entry| entry["approval"].as_str().unwrap()).collect();
        ids.sort_unstable();
        ids
    };
    assert_eq!(ids("request"), ids("decision"), "each request is resolved exactly once");
    let by_lead =
        list_entries("decision").filter(|entry| entry["by"] == "lead" || entry["decision"] == "allow");
    let recorded =
        by_lead.map(|entry| (entry["approval"].as_str().unwrap(), entry["decision"].as_str().unwrap()));
    let expected = driver
        .decisions
        .iter()
        .map(|(approval, choice)| (approval.as_str(), if *choice == "approve" { "allow" } else { "deny" }));
    assert_eq!(recorded.collect::<HashMap<_, _>>(), expected.collect());
    assert_eq!(project.run_cli(&["audit", "verify"]).status, 0);
}
