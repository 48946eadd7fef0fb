//! Measures the real Copilot CLI on a scripted model, with and without the supervisor.

use std::fs;
use std::path::Path;
use std::process::Command;

use copilot_supervisor::fixture::model::ScriptedModel;
use serde_json::{Value, json};

use crate::Result;
use crate::harness::bare_agent::BareAgent;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::{BINARY, BenchEnvironment, DISK_TEMP_DIRECTORY};
use crate::harness::installed::{OfflineProxy, find_tool, install_stub};
use crate::harness::workload;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 15;
const REPOSITORY_FILE_COUNT: usize = 1000;
const COMMAND_COUNT: usize = 20;

struct CopilotHarness {
    environment: BenchEnvironment,
    model: ScriptedModel,
    offline: OfflineProxy,
}

pub fn measure_copilot() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::with_repository(REPOSITORY_FILE_COUNT)?;
    environment.write_user_config(&workload::format_allow_rule("touch"))?;
    // The stub prevents Copilot from getting a token from the user's `gh`.
    install_stub(&environment, "gh", "exit 1")?;
    let plugin = create_idle_hook_plugin(&environment)?;
    let idle_hook = ["--plugin-dir", plugin.as_str()];
    let harness = CopilotHarness {
        environment,
        model: ScriptedModel::start_server()?,
        offline: OfflineProxy::start_listener()?,
    };
    let [bare_start, start, bare_first, bare_later, first, later, _, lower_bound] =
        Samples::collect_interleaved(RUN_COUNT, |_| {
            let starts = [harness.time_bare_start()?, harness.time_gated_start()?];
            let commands = [
                harness.time_bare_commands(&["--allow-all"])?,
                harness.time_gated_commands()?,
                harness.time_bare_commands(&idle_hook)?,
            ];
            Ok([&starts[..], commands.as_flattened()].concat().as_slice().try_into()?)
        })?;
    let build_rows = |measure: &str, gated_samples, bare_samples, max_ratio| {
        [
            Row::from_durations(format!("Copilot, {measure}"), gated_samples).with_baseline(bare_samples),
            Row::from_ratio(format!("Copilot, {measure}: over alone"), gated_samples, bare_samples)
                .with_maximum(max_ratio),
        ]
    };
    let rows = [
        build_rows("start to request", &start, &bare_start, 1.2),
        build_rows(&format!("{COMMAND_COUNT} commands, new session"), &first, &bare_first, 1.1),
        build_rows(&format!("{COMMAND_COUNT} commands, open session"), &later, &bare_later, 1.1),
    ];
    let lower_bound = Row::from_ratio(
        format!("Copilot, {COMMAND_COUNT} commands, open session: asking, with an idle hook, over alone"),
        &lower_bound,
        &bare_later,
    );
    Ok(rows.into_iter().flatten().chain([lower_bound.with_note("no supervisor")]).collect())
}

/// Copilot's unsupervised latency for a permission request and a no-op hook is the lower bound for any gate.
fn create_idle_hook_plugin(environment: &BenchEnvironment) -> Result<String> {
    let plugin = environment.get_home_directory().join("plugin");
    fs::create_dir(&plugin)?;
    fs::write(plugin.join("plugin.json"), json!({"name": "idle", "hooks": "hooks.json"}).to_string())?;
    let hooks = json!({"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": "exec true"}]}});
    fs::write(plugin.join("hooks.json"), hooks.to_string())?;
    Ok(plugin.to_string_lossy().into_owned())
}

impl CopilotHarness {
    fn time_bare_start(&self) -> Result<f64> {
        let (time, (mut agent, request)) = measure_duration(|| {
            let mut agent = self.spawn_bare_agent(&[])?;
            let request = agent.send_prompt(&build_request_script())?;
            Ok((agent, request))
        })?;
        agent.allow_request(&request).map(|_| time)
    }

    fn time_gated_start(&self) -> Result<f64> {
        let mut client = self.connect_client()?;
        let (time, view) = measure_duration(|| client.start_job(&build_request_script()))?;
        expect_status(&client.approve_request(&view)?, "completed").map(|()| time)
    }

    /// Returns the durations of a turn that includes the launch, and of a second turn in that session.
    fn time_bare_commands(&self, flags: &[&str]) -> Result<[f64; 2]> {
        let (first, mut agent) = self.time_commands(|script| {
            let mut agent = self.spawn_bare_agent(flags)?;
            run_turn(&mut agent, script).map(|()| agent)
        })?;
        Ok([first, self.time_commands(|script| run_turn(&mut agent, script))?.0])
    }

    fn time_gated_commands(&self) -> Result<[f64; 2]> {
        let mut client = self.connect_client()?;
        let (first, view) = self.time_commands(|script| client.start_job(script))?;
        let (later, ended) =
            self.time_commands(|script| client.start_job_in_session(&view["sessionId"], script))?;
        expect_status(&ended, "completed").map(|()| [first, later])
    }

    /// Times a turn of `touch` commands. Removing the files verifies that each command ran.
    fn time_commands<T>(&self, prompt: impl FnOnce(&Value) -> Result<T>) -> Result<(f64, T)> {
        let list_files = || (0..COMMAND_COUNT).map(|index| format!("touched{index}"));
        let script = build_model_script(list_files().map(|file| format!("touch {file}")));
        let outcome = measure_duration(|| prompt(&script))?;
        list_files()
            .try_for_each(|file| fs::remove_file(self.environment.get_project_directory().join(file)))?;
        Ok(outcome)
    }

    fn spawn_bare_agent(&self, flags: &[&str]) -> Result<BareAgent> {
        let mut copilot = self.build_command(&find_tool("npm/node_modules/.bin/copilot")?)?;
        // The supervisor passes the same flags, so the difference is only its overhead.
        copilot.args([
            "--acp",
            "--disable-builtin-mcps",
            "--no-remote",
            "--no-remote-export",
            "--no-auto-update",
        ]);
        BareAgent::from_command(copilot.args(flags), &self.environment)
    }

    fn connect_client(&self) -> Result<BenchClient> {
        let mut server = self.build_command(BINARY.as_ref())?;
        server.env("COPILOT_CLI_PATH", find_tool("npm/node_modules/.bin/copilot")?);
        BenchClient::from_command(server.arg("--state-dir").arg(self.environment.get_state_directory()))
    }

    fn build_command(&self, program: &Path) -> Result<Command> {
        let mut command =
            self.offline.isolate_command(self.environment.build_command(program), &self.environment)?;
        // Copilot unpacks itself into this directory on its first run.
        command.env("XDG_CACHE_HOME", Path::new(DISK_TEMP_DIRECTORY).join("cache"));
        command.envs(self.model.build_copilot_environment()).env("COPILOT_AUTO_UPDATE", "false");
        Ok(command)
    }
}

/// Runs one turn, and allows every request immediately.
fn run_turn(agent: &mut BareAgent, script: &Value) -> Result<()> {
    let mut message = agent.send_prompt(script)?;
    while message.get("method").is_some() {
        message = agent.allow_request(&message)?;
    }
    Ok(())
}

fn build_request_script() -> Value {
    build_model_script(["mkdir -p made".to_owned()].into_iter())
}

/// Builds a script with one model call per command.
fn build_model_script(commands: impl Iterator<Item = String>) -> Value {
    let build_step =
        |command| json!({"tools": [{"name": "bash", "args": {"command": command, "description": "A step"}}]});
    json!({"script": commands.map(build_step).collect::<Value>()})
}
