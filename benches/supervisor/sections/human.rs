//! Measures the CPU time of an idle console.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use crate::Result;
use crate::harness::background::BackgroundProcess;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::machine::read_cpu_ms;
use crate::harness::workload;
use crate::report::{Row, Unit};

/// Time allowed for the console to discover the server and draw its first frame.
const STARTUP_DELAY: Duration = Duration::from_secs(2);
const SAMPLING_INTERVAL: Duration = Duration::from_secs(10);

pub fn measure_console() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::new()?;
    let mut client = BenchClient::connect_to_fixture(&environment)?;
    let idle = measure_console_cpu("idle", &environment)?.with_maximum(0.0);
    expect_status(&client.start_job(&workload::build_approval_script(0..1))?, "waiting_approval")?;
    Ok(vec![
        idle,
        measure_console_cpu("a request waiting", &environment)?.with_note("it counts the time left"),
    ])
}

fn measure_console_cpu(condition: &str, environment: &BenchEnvironment) -> Result<Row> {
    let mut command = environment.build_supervisor_command();
    command.arg("console");
    let (mut console, mut screen) = BackgroundProcess::spawn_on_terminal(command)?;
    screen.read_exact(&mut [0])?;
    thread::spawn(move || io::copy(&mut screen, &mut io::sink()));
    thread::sleep(STARTUP_DELAY);
    let initial_cpu_ms = read_cpu_ms(&console.0)?;
    thread::sleep(SAMPLING_INTERVAL);
    if let Some(status) = console.0.try_wait()? {
        return Err(format!("the console ended with {status}").into());
    }
    let cpu_ms = read_cpu_ms(&console.0)? - initial_cpu_ms;
    Ok(Row::from_value(
        format!("Console: CPU in {SAMPLING_INTERVAL:?}, {condition}"),
        Unit::Milliseconds,
        cpu_ms,
    ))
}
