//! With every sign-in method, jobs run on that account and are gated, and the supervisor stores no token.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use super::harness::steps::{build_bash_call, build_sequential_script};
use super::harness::{
    ChildGuard, LeadActions, RealAgentHarness, assert_completed, find_pinned_program, get_only_approval,
    run_expecting_success,
};
use super::mocks::github::{DEVICE_ACCOUNT, ENTERPRISE_DOMAIN, MockGitHub, TOKEN_PREFIX, format_token};
use super::mocks::proxy::Proxy;
use crate::support::{BINARY, wait_until};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn sign_in_accepts_each_token_variable() {
    for variable in ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"] {
        let (mut harness, github) = RealAgentHarness::with_signed_out_account();
        harness.set_variable(variable, format_token("variable"));
        assert_job_runs_as(&harness, &github, "variable");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn sign_in_accepts_gh_login() {
    let (harness, github) = RealAgentHarness::with_signed_out_account();
    harness.install_script("gh", &format!(r#"[ "$1 $2" = "auth token" ] && echo {}"#, format_token("gh")));
    assert_job_runs_as(&harness, &github, "gh");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn enterprise_host_is_reachable_through_proxy_with_private_ca() {
    let (mut harness, github) = RealAgentHarness::with_signed_out_account();
    let proxy = Proxy::start_tunneling_proxy(ENTERPRISE_DOMAIN, github.get_address());
    harness.set_variables(proxy.build_environment());
    harness.env.remove("COPILOT_GH_HOST");
    harness.set_variable("GH_HOST", ENTERPRISE_DOMAIN);
    let ca = harness.env.remove("SSL_CERT_FILE").unwrap();
    harness.set_variable("NODE_EXTRA_CA_CERTS", ca);
    harness.set_variable("COPILOT_GITHUB_TOKEN", format_token("employee"));
    assert_job_runs_as(&harness, &github, "employee");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn missing_or_rejected_token_reports_how_to_sign_in() {
    let (mut harness, _github) = RealAgentHarness::with_signed_out_account();
    assert_login_is_required(&harness);
    harness.set_variable("COPILOT_GITHUB_TOKEN", "gho_REVOKED");
    assert_login_is_required(&harness);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn plaintext_login_is_not_copied_and_login_subcommand_replaces_it() {
    let (harness, github) = RealAgentHarness::with_signed_out_account();
    log_in_on_terminal(&harness, &github, &find_pinned_program("copilot"));
    assert!(contains_token(&harness.home.join(".copilot")), "the login is in plaintext");
    assert_login_is_required(&harness);

    log_in_on_terminal(&harness, &github, BINARY.as_ref());
    assert!(contains_token(&harness.home.join(".local/state/copilot-supervisor/copilot-login")));
    assert_job_runs_as(&harness, &github, DEVICE_ACCOUNT);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn keychain_login_needs_no_setup() {
    let (mut harness, github) = RealAgentHarness::with_signed_out_account();
    let _keychain = start_keychain(&harness);
    run_expecting_success(
        harness.build_command(find_pinned_program("copilot")).args(build_login_arguments(&github)),
    );
    assert!(!contains_token(&harness.home.join(".copilot")), "the login is in the keychain");
    // A stored login includes the GitHub host name.
    harness.env.remove("COPILOT_GH_HOST");
    assert_job_runs_as(&harness, &github, DEVICE_ACCOUNT);
}

fn build_login_arguments(github: &MockGitHub) -> [String; 4] {
    ["login", "--host", &format!("https://{}", github.get_address()), "--device-code"].map(str::to_owned)
}

/// With no keychain, Copilot stores a token only if the user confirms on a terminal.
fn log_in_on_terminal(harness: &RealAgentHarness, github: &MockGitHub, program: &Path) {
    let arguments = build_login_arguments(github);
    let words = [program.to_str().unwrap()].into_iter().chain(arguments.iter().map(String::as_str));
    let screen = harness.root.join("screen");
    let mut terminal = harness.build_command("script");
    terminal.args(["--quiet", "--return", "--command", &shlex::try_join(words).unwrap(), "/dev/null"]);
    let mut login =
        ChildGuard(terminal.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap()).spawn().unwrap());
    wait_until("Copilot to ask for consent", || {
        assert!(login.0.try_wait().unwrap().is_none(), "{}", harness.read_file(&screen));
        harness.read_file(&screen).to_lowercase().contains("y/n")
    });
    login.0.stdin.as_mut().unwrap().write_all(b"y\n").unwrap();
    wait_until("the login to end", || login.0.try_wait().unwrap().is_some());
    assert!(login.0.wait().unwrap().success(), "{}", harness.read_file(&screen));
}

/// Starts a session bus at the harness's address, and an unlocked keyring on it.
fn start_keychain(harness: &RealAgentHarness) -> [ChildGuard; 2] {
    let address = format!("--address={}", harness.env["DBUS_SESSION_BUS_ADDRESS"].display());
    let bus = harness
        .build_command("dbus-daemon")
        .args(["--session", "--nofork", &address])
        .stderr(Stdio::null())
        .spawn();
    let bus = ChildGuard(bus.expect("dbus-daemon is installed"));
    wait_until("the bus to listen", || harness.has_file(harness.root.join("bus")));

    let password = harness.root.join("password");
    harness.write_file(&password, "made-up");
    let mut keyring = harness.build_command("gnome-keyring-daemon");
    keyring.args(["--foreground", "--unlock", "--components=secrets"]).env("XDG_RUNTIME_DIR", &harness.root);
    keyring.stdin(File::open(password).unwrap()).stdout(Stdio::null()).stderr(Stdio::null());
    let keyring = ChildGuard(keyring.spawn().expect("gnome-keyring is installed"));
    let list_names = ["--print-reply", "--dest=org.freedesktop.DBus", "/", "org.freedesktop.DBus.ListNames"];
    wait_until("the keyring to join the bus", || {
        run_expecting_success(harness.build_command("dbus-send").args(list_names))
            .contains("org.freedesktop.secrets")
    });
    [keyring, bus]
}

#[track_caller]
fn assert_job_runs_as(harness: &RealAgentHarness, github: &MockGitHub, account: &str) {
    let mut client = harness.connect_client();
    let asking = client.start_job(&build_sequential_script([build_bash_call("env > seen.txt")]));
    get_only_approval(&asking);
    assert!(!harness.has_file("seen.txt"), "the command ran before its approval");
    let ended = client.approve_request(&asking);
    assert_completed(&ended);
    assert_eq!(github.list_calling_accounts(), [account]);

    assert!(!format!("{asking}{ended}").contains(TOKEN_PREFIX), "a reply holds the token");
    assert!(!harness.read_file("seen.txt").contains(TOKEN_PREFIX), "a command can see the token");
    assert!(!contains_token(&harness.state) && !contains_token(&harness.get_work_directory()));
}

#[track_caller]
fn assert_login_is_required(harness: &RealAgentHarness) {
    let mut client = harness.connect_client();
    let error_message = client.start_job("Hello.");
    assert_eq!(error_message["code"], "auth_required", "{error_message}");
    assert!(error_message["error"].as_str().unwrap().contains("copilot-supervisor login"), "{error_message}");
    assert!(!contains_token(&harness.state) && !contains_token(&harness.get_work_directory()));
}

/// Searches regular files only: a symlink to a token is not a copy of it.
fn contains_token(path: &Path) -> bool {
    match fs::symlink_metadata(path) {
        Ok(entry) if entry.is_dir() => match fs::read_dir(path) {
            // A job's temporary git directory is removed just after the job's completion is reported.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
            entries => entries.unwrap().flatten().any(|entry| contains_token(&entry.path())),
        },
        Ok(entry) if entry.is_file() => {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(TOKEN_PREFIX)
        }
        _ => false,
    }
}
