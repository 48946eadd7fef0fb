//! Compares the supervisor with acpx, agent-crossbar and Rutherford, all of which run the fixture agent.

mod servers;

use serde_json::Value;
use servers::{Server, ServerDriver};

use super::gate::time_flushes;
use super::job::time_bare_job;
use crate::Result;
use crate::harness::bare_agent::BareAgent;
use crate::harness::environment::BenchEnvironment;
use crate::harness::installed::OfflineProxy;
use crate::harness::machine::read_resident_mib;
use crate::harness::workload;
use crate::report::{Row, Unit};
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 15;
const STREAM_RUN_COUNT: usize = 3;
const REPOSITORY_FILE_COUNT: usize = 1000;
const CHUNK_COUNT: usize = 50_000;
const APPROVAL_COUNT: usize = 10;
/// Each list of servers starts with the supervisor.
const ALL_SERVERS: [Server; 4] = [Server::Supervisor, Server::Acpx, Server::Crossbar, Server::Rutherford];
const GATING_SERVERS: [Server; 3] = [Server::Supervisor, Server::Acpx, Server::Crossbar];
/// agent-crossbar is excluded, because its measurement would take minutes.
const STREAMING_SERVERS: [Server; 3] = [Server::Supervisor, Server::Acpx, Server::Rutherford];

/// Each server has separate project, home and state directories.
pub struct PeerComparison {
    environments: Vec<BenchEnvironment>,
    offline: OfflineProxy,
}

impl PeerComparison {
    pub fn new() -> Result<Self> {
        let create_environment = |_| {
            let environment = BenchEnvironment::with_repository(REPOSITORY_FILE_COUNT)?;
            Server::install_agent_stubs(&environment).map(|()| environment)
        };
        Ok(Self {
            environments: ALL_SERVERS.into_iter().map(create_environment).collect::<Result<_>>()?,
            offline: OfflineProxy::start_listener()?,
        })
    }

    /// Starts a server, and also returns the time from the spawn to the `tools/list` response.
    fn launch_server(&self, server: Server) -> Result<(f64, ServerDriver<'_>)> {
        let environment = &self.environments[server as usize];
        let mut command = server.build_command(environment, &self.offline)?;
        measure_duration(|| ServerDriver::connect_to_server(server, environment, &mut command))
    }

    pub fn measure_startup(&self) -> Result<Vec<Row>> {
        let samples = Samples::collect_interleaved_list(RUN_COUNT, |_| {
            collect_per_server(&ALL_SERVERS, |server| {
                let (time, driver) = self.launch_server(server)?;
                Ok([time, read_resident_mib(&driver.client.host.server)?])
            })
        })?;
        let (times, memory) = samples.split_at(ALL_SERVERS.len());
        let mut rows = build_comparison_rows(
            "Spawn to `tools/list`",
            Unit::Milliseconds,
            &ALL_SERVERS,
            times,
            Some(40.0),
        );
        rows.extend(build_comparison_rows("Idle memory", Unit::Mebibytes, &ALL_SERVERS, memory, Some(5.0)));
        Ok(rows)
    }

    pub fn measure_one_request(&self) -> Result<Vec<Row>> {
        let bare = BenchEnvironment::new()?;
        let mut flushes = Samples::default();
        let samples = Samples::collect_interleaved_list(RUN_COUNT, |run| {
            let [edit, command] =
                [2 * run, 2 * run + 1].map(|step| workload::build_approval_script(step..step + 1));
            let mut samples = collect_per_server(&GATING_SERVERS, |server| {
                let [start, after_edit] = self.time_job(server, &edit)?;
                Ok([start, after_edit, self.time_job(server, &command)?[1]])
            })?;
            samples.push(time_bare_job(&bare, &edit)?[0]);
            flushes.add_samples(time_flushes()?);
            Ok(samples)
        })?;
        let [starts, edits, commands, bare_samples] =
            samples.chunks(GATING_SERVERS.len()).collect::<Vec<_>>()[..]
        else {
            unreachable!("there are three measures, and the agent alone")
        };
        let mut rows = build_comparison_rows(
            "Start to request visible",
            Unit::Milliseconds,
            &GATING_SERVERS,
            starts,
            None,
        );
        let added = starts[0].subtract_offset(bare_samples[0].compute_median());
        rows.push(
            Row::from_durations("Start to request visible: ours less the agent alone", &added)
                .with_maximum(25.0),
        );
        for (measure, end_times) in
            [("Decide to job ended, an edit", edits), ("Decide to job ended, a command", commands)]
        {
            rows.extend(build_comparison_rows(measure, Unit::Milliseconds, &GATING_SERVERS, end_times, None));
            let unflushed = end_times[0].subtract_offset(flushes.compute_median());
            let ratio = Row::from_ratio(
                format!("{measure}: the same, less our flush"),
                find_best_peer(&end_times[1..]).1,
                &unflushed,
            );
            rows.push(
                ratio
                    .with_minimum(10.0)
                    .with_note(format!("a flush takes {:.2} ms", flushes.compute_median())),
            );
        }
        Ok(rows)
    }

    /// Returns the time to a job's only request, and from its approval to the job's completion, on a new
    /// server.
    fn time_job(&self, server: Server, script: &Value) -> Result<[f64; 2]> {
        let (_, mut driver) = self.launch_server(server)?;
        let waits = [
            measure_duration(|| driver.start_job(script))?.0,
            measure_duration(|| driver.approve_request())?.0,
        ];
        driver.expect_completed().map(|()| waits)
    }

    pub fn measure_streaming(&self) -> Result<Vec<Row>> {
        let bare = BenchEnvironment::new()?;
        let script = workload::build_stream_script(CHUNK_COUNT);
        let samples = Samples::collect_interleaved_list(STREAM_RUN_COUNT, |_| {
            let mut samples = collect_per_server(&STREAMING_SERVERS, |server| {
                let (_, mut driver) = self.launch_server(server)?;
                let (time, ()) = measure_duration(|| driver.start_job(&script))?;
                driver.expect_completed().map(|()| [time])
            })?;
            samples.push(measure_duration(|| BareAgent::spawn_fixture(&bare)?.send_prompt(&script))?.0);
            Ok(samples)
        })?;
        let (times, bare_samples) = samples.split_at(STREAMING_SERVERS.len());
        let measure = format!("{CHUNK_COUNT} chunks");
        let mut rows = build_comparison_rows(&measure, Unit::Milliseconds, &STREAMING_SERVERS, times, None);
        rows.push(
            Row::from_ratio(format!("{measure}: ours over the agent alone"), &times[0], &bare_samples[0])
                .with_maximum(1.3),
        );
        Ok(rows)
    }

    pub fn measure_ten_approvals(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for server in GATING_SERVERS {
            let (_, mut driver) = self.launch_server(server)?;
            driver.start_job(&workload::build_approval_script(0..APPROVAL_COUNT))?;
            for _ in 0..APPROVAL_COUNT {
                driver.approve_request()?;
            }
            driver.expect_completed()?;
            let read = driver.client.bytes_read as f64;
            let row = Row::from_value(format!("Ten approvals: {}", server.get_name()), Unit::Bytes, read);
            rows.push(row.with_note(format!("{} calls", driver.client.call_count)));
        }
        Ok(rows)
    }
}

/// Returns the first metric of every server, then the second metric of every server, and so on.
fn collect_per_server<const N: usize>(
    servers: &[Server],
    read: impl Fn(Server) -> Result<[f64; N]>,
) -> Result<Vec<f64>> {
    let samples: Vec<_> = servers.iter().copied().map(read).collect::<Result<_>>()?;
    Ok((0..N).flat_map(|measure| samples.iter().map(move |server_samples| server_samples[measure])).collect())
}

/// Builds one row per server, and one row with the ratio of the best peer to the supervisor.
fn build_comparison_rows(
    measure: &str,
    unit: Unit,
    servers: &[Server],
    samples: &[Samples],
    min_ratio: Option<f64>,
) -> Vec<Row> {
    let named_samples = servers.iter().map(|server| server.get_name()).zip(samples);
    let mut rows: Vec<_> = named_samples
        .map(|(name, server_samples)| Row::from_median(format!("{measure}: {name}"), unit, server_samples))
        .collect();
    let (index, best_samples) = find_best_peer(&samples[1..]);
    let ratio = Row::from_ratio(format!("{measure}: best peer over ours"), best_samples, &samples[0])
        .with_note(servers[index + 1].get_name());
    rows.push(match min_ratio {
        Some(minimum) => ratio.with_minimum(minimum),
        None => ratio,
    });
    rows
}

fn find_best_peer(peers: &[Samples]) -> (usize, &Samples) {
    peers
        .iter()
        .enumerate()
        .min_by(|left, right| left.1.compute_median().total_cmp(&right.1.compute_median()))
        .expect("there is a peer")
}
