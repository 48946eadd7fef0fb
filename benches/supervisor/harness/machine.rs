//! Reads machine and process statistics from Linux's `/proc`.

use std::fs;
use std::process::Child;

use crate::Result;

/// Formats the report's heading. The load average shows whether the machine was idle.
pub fn describe_machine() -> String {
    let processor =
        read_field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = load.split_whitespace().next().unwrap_or("unknown");
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    format!("{processor}, {cores} cores, {}; {build} build; load {load} at the start.", std::env::consts::OS)
}

pub fn read_resident_mib(process: &Child) -> Result<f64> {
    read_status_mib(process, "VmRSS")
}

pub fn read_peak_resident_mib(process: &Child) -> Result<f64> {
    read_status_mib(process, "VmHWM")
}

/// Sums the CPU time of the threads from `schedstat`, because `stat` counts only whole clock ticks.
pub fn read_cpu_ms(process: &Child) -> Result<f64> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
        let schedstat = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += schedstat.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(nanoseconds as f64 / 1e6)
}

fn read_status_mib(process: &Child, name: &str) -> Result<f64> {
    let kibibytes = read_field(&format!("/proc/{}/status", process.id()), name)?;
    Ok(kibibytes.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn read_field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).map_err(|error| format!("cannot read {file}: {error}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'));
    Ok(value.ok_or_else(|| format!("{file} has no {name}"))?.trim().into())
}
