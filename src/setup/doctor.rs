//! Checks the prerequisites for running jobs. A check fails only if a job could not run, or not safely.

use serde::Serialize;

use super::install::Installation;
use super::{Host, PROGRAM_NAME, create_fallback_project, self_test};
use crate::agent::COPILOT_AGENT_NAME;
use crate::api::{Access, Code, Error, Result};
use crate::os::files;
use crate::sandbox::bubblewrap::{self, BubblewrapError};
use crate::supervisor::{Options, RuntimeContext, Supervisor};

#[derive(Serialize)]
pub(crate) struct CheckResult {
    pub name: &'static str,
    pub status: CheckStatus,
    /// The check's result, followed by a hint if user action is required.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CheckStatus {
    Ok,
    Warn,
    Fail,
    /// The check did not run because a prerequisite is missing.
    Skipped,
}

struct Doctor<'a>(&'a mut dyn FnMut(CheckResult));

/// Runs all checks, and passes each result to `report` as soon as it is available.
pub(crate) async fn run_checks(options: &Options, report: &mut dyn FnMut(CheckResult)) {
    let mut doctor = Doctor(report);
    let mut options = options.clone();
    let fallback_project = match create_fallback_project(&mut options) {
        Ok(fallback_project) => fallback_project,
        Err(error) => return doctor.report_failure("folder", error),
    };
    if fallback_project.is_some() {
        doctor.report_check(
            "folder",
            CheckStatus::Warn,
"The current directory cannot be a project root, so an empty temporary project is used. Also run doctor in your project.",
        );
    }
    let context = match RuntimeContext::load_context(&options) {
        Ok(context) => context,
        Err(error) => return doctor.report_failure("configuration", error),
    };
    match context.config_reloader.load_snapshot().ok().and_then(|snapshot| snapshot.format_notice()) {
        Some(notice) => doctor.report_check("configuration", CheckStatus::Warn, notice),
        None => {
            let file = &context.directories.user.config_file;
            let absence_note = if file.exists() { "" } else { " (optional, not present)" };
            doctor.report_check(
                "configuration",
                CheckStatus::Ok,
                format!("Valid. User configuration: {}{absence_note}.", file.display()),
            );
        }
    }
    let supervisor = Supervisor::new(context);
    let is_store_usable = doctor.check_store(&supervisor).await;
    let is_sandbox_usable = doctor.check_sandbox(supervisor.setup());
    doctor.check_git();
    if is_store_usable && is_sandbox_usable {
        doctor.check_agent(&supervisor).await;
    } else {
        doctor.skip_checks(&["agent", "login", "project"]);
    }
    doctor.check_hosts(supervisor.setup());
    if is_sandbox_usable {
        doctor.check_gate(supervisor.setup()).await;
    } else {
        doctor.skip_checks(&["gate"]);
    }
    supervisor.shut_down().await;
}

impl Doctor<'_> {
    async fn check_store(&mut self, supervisor: &Supervisor) -> bool {
        let result = supervisor.check_store().await;
        self.report_outcome(
            "store",
            result.map(|()| {
                format!(
                    "Integrity check passed, and {} is writable.",
                    supervisor.setup().directories.state.display()
                )
            }),
        )
    }

    fn check_sandbox(&mut self, context: &RuntimeContext) -> bool {
        match context.find_sandbox_name() {
            Ok(Some("bubblewrap")) => self.report_check("sandbox", CheckStatus::Ok, "bubblewrap."),
            Ok(Some("landlock")) => self.report_landlock(),
            Ok(Some(name)) => self.report_check("sandbox", CheckStatus::Warn, format!("{name}. The gate check below tests whether a job runs in it.")),
            Ok(None) => self.report_check("sandbox", CheckStatus::Warn, "None, so an approved command has your full write access. Set sandbox.mode to auto to require a sandbox for real agents."),
            Err(error) => return self.report_outcome("sandbox", Err(error)),
        }
        true
    }

    fn report_landlock(&mut self) {
        let summary = "Landlock, which unlike bubblewrap cannot protect git's hooks and configuration.";
        match bubblewrap::probe_support() {
            Ok(_) => self.report_check("sandbox", CheckStatus::Ok, summary),
            Err(error @ BubblewrapError::NotInstalled) => {
                self.report_check("sandbox", CheckStatus::Ok, format!("{summary} {error}"))
            }
            Err(error) => self.report_check("sandbox", CheckStatus::Warn, format!("{summary} {error}")),
        }
    }

    fn check_git(&mut self) {
        if files::find_on_path("git").is_none() {
            self.report_check(
                "git",
                CheckStatus::Warn,
                "git is not on PATH. Install git to use staged jobs, plans and diffs.",
            );
        }
    }

    /// Starts the default agent and opens a session, without sending a prompt.
    async fn check_agent(&mut self, supervisor: &Supervisor) {
        let name = &supervisor.setup().default_agent;
        let (probe_result, project_error) = match supervisor.probe(None, Access::Write).await {
            Err(error) if error.code == Code::UnsafeProject => {
                (supervisor.probe(None, Access::None).await, Some(error))
            }
            probe_result => (probe_result, None),
        };
        let is_project_checked = probe_result.is_ok();
        match probe_result {
            Ok(probe) => {
                self.report_check(
                    "agent",
                    CheckStatus::Ok,
                    format!("{name} {}.", probe.version.as_deref().unwrap_or("of unknown version")),
                );
                let model_count = probe.models.iter().filter(|model| !model.disabled).count();
                self.report_check(
                    "login",
                    CheckStatus::Ok,
                    format!("Session opened. Available models: {model_count}."),
                );
            }
            Err(error) if error.code == Code::AuthRequired => {
                self.report_check(
                    "agent",
                    CheckStatus::Ok,
                    format!("{name} starts, and its version is supported."),
                );
                self.report_failure("login", error);
            }
            Err(error) => {
                self.report_failure("agent", error);
                self.skip_checks(&["login"]);
            }
        }
        match project_error {
            Some(error) => self.report_failure("project", error),
            None if is_project_checked => self.report_check(
                "project",
                CheckStatus::Ok,
                "No project file would run code without approval.",
            ),
            None => self.skip_checks(&["project"]),
        }
    }

    fn check_hosts(&mut self, context: &RuntimeContext) {
        let installed_hosts: Vec<_> = Host::ALL
            .into_iter()
            .filter(|host| files::find_on_path(host.get_program_name()).is_some())
            .collect();
        if installed_hosts.is_empty() {
            self.report_check(
                "host",
                CheckStatus::Warn,
                "Neither claude nor codex is on PATH. The terminal commands work without a host.",
            );
        }
        for host in installed_hosts {
            match find_registration_error(host, context) {
                Some(message) => self.report_check(host.get_program_name(), CheckStatus::Warn, message),
                None => {
                    self.report_check(host.get_program_name(), CheckStatus::Ok, "The server is registered.")
                }
            }
        }
    }

    async fn check_gate(&mut self, context: &RuntimeContext) {
        let agent_name =
            if context.is_fixture() { context.default_agent.as_str() } else { COPILOT_AGENT_NAME };
        if context.list_agents().iter().any(|agent| agent.name == agent_name && agent.unavailable.is_some()) {
            return self.report_check(
                "gate",
                CheckStatus::Skipped,
                "The self-test requires Copilot CLI, which is not installed.",
            );
        }
        let result = self_test::run_self_test(context).await;
        self.report_outcome(
            "gate",
            result.map(|()| {
                format!(
                    "On {agent_name}, the denied write and command were blocked, and the approved write and command ran."
                )
            }),
        );
    }

    /// Reports `result`, and returns whether the check passed.
    fn report_outcome(&mut self, name: &'static str, result: Result<String>) -> bool {
        let has_passed = result.is_ok();
        match result {
            Ok(message) => self.report_check(name, CheckStatus::Ok, message),
            Err(error) => self.report_failure(name, error),
        }
        has_passed
    }

    fn skip_checks(&mut self, names: &[&'static str]) {
        for name in names {
            self.report_check(name, CheckStatus::Skipped, "Fix the failed check above first.");
        }
    }

    fn report_failure(&mut self, name: &'static str, error: Error) {
        self.0(CheckResult {
            name,
            status: CheckStatus::Fail,
            message: error.message,
            code: Some(error.code),
        });
    }

    fn report_check(&mut self, name: &'static str, status: CheckStatus, message: impl Into<String>) {
        self.0(CheckResult { name, status, message: message.into(), code: None });
    }
}

/// Returns the reason why `host` cannot start the server, or `None` if it can.
fn find_registration_error(host: Host, context: &RuntimeContext) -> Option<String> {
    let installation = match Installation::read_host_config(host, &context.directories.user.home) {
        Ok(installation) => installation,
        Err(error) => return Some(error.message),
    };
    let hint = format!("Run `{PROGRAM_NAME} install {}`.", host.get_program_name());
    if let Some(missing_program) =
        installation.list_registered_programs().find(|program| files::find_on_path(program).is_none())
    {
        return Some(format!("The registered program `{missing_program}` does not exist. {hint}"));
    }
    if installation.has_plugin && files::find_on_path(PROGRAM_NAME).is_none() {
        return Some(format!(
            "The plugin starts `{PROGRAM_NAME}`, which is not on PATH. Add its directory to PATH."
        ));
    }
    if !installation.has_plugin && installation.list_registered_programs().next().is_none() {
        return Some(format!("The server is not registered for your user. {hint}"));
    }
    None
}
