//! Tests exposing HTTP MCP servers as agent tools.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use copilot_supervisor::fixture::model::http::{HttpListener, HttpRequest};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::build_notes_call;
use super::http_server::*;
use crate::support::*;

const EXPECTED_TEXT: &str = "found \"a\" with [secret] and [secret]";
const PROJECT_FILE: &str = ".copilot-supervisor/config.toml";

fn build_look_action() -> Value {
    build_notes_call(Some("look"), json!({"query": "a"}))
}

fn start_lead(project: &TestProject) -> TestClient {
    TestClient::from_command(project.build_command().env("NOTES_TOKEN", TOKEN))
}

fn create_project_allowing_calls(url: &str) -> TestProject {
    TestProject::with_config(&(format_rule("allow", "tool = 'notes/*'") + &format_server_table(url)))
}

/// Returns the result that the agent receives for an allowed call of `look`.
fn call_look(server: &HttpServer) -> String {
    let project = create_project_allowing_calls(&server.get_url());
    get_result_text(&start_lead(&project).start_job(build_look_action())).into()
}

#[track_caller]
fn get_start_error(mut lead: TestClient) -> String {
    let message = lead.call_expecting_error("start", json!({"prompt": "A task."}), "agent_unavailable");
    assert!(message.contains("[mcp_servers.notes]"), "{message}");
    message
}

fn is_call(request: &HttpRequest) -> bool {
    request.json["method"] == "tools/call"
}

#[test]
fn call_reaches_the_server_only_after_approval() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = TestProject::with_config(&format_server_table(&server.get_url()));
    let mut lead = start_lead(&project);
    let view = lead.start_job(build_notes_call(None, json!({})));
    assert_eq!(get_result_text(&view), "look");
    assert_eq!(
        get_result_text(&lead.send_follow_up(&view, build_notes_call(Some("wipe"), json!({})))),
        "There is no such tool."
    );
    let view = lead.send_follow_up(&view, build_look_action());
    assert_eq!(view["approvals"][0]["tool"], "notes/look");
    assert!(get_result_text(&lead.deny_request(&view, Some("Not now."))).ends_with("Not now."));
    assert_eq!(server.count_requests("tools/call"), 0);

    let view = lead.send_follow_up(&view, build_look_action());
    assert_eq!(get_result_text(&lead.approve_request(&view)), EXPECTED_TEXT);
    drop(lead);
    assert_eq!(["initialize", "tools/call", "DELETE"].map(|method| server.count_requests(method)), [1; 3]);
    let requests = server.requests.lock().unwrap();
    assert_eq!(requests[0].json["params"]["capabilities"], json!({}));
    assert!(
        requests
            .iter()
            .any(|request| request.json["id"] == "sample" && request.json["error"]["code"] == -32601)
    );
    assert!(requests.iter().all(|request| request.find_header("x-unset").is_none()));
}

/// Returns the names and contents of all regular files below `directory`.
fn read_tree(directory: &Path) -> String {
    let mut text = String::new();
    for entry in std::fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let file_type = entry.file_type().unwrap();
        if file_type.is_dir() {
            text += &read_tree(&entry.path());
        } else if file_type.is_file() {
            let content = std::fs::read(entry.path()).unwrap_or_default();
            text += &format!("{}: {}\n", entry.path().display(), String::from_utf8_lossy(&content));
        }
    }
    text
}

#[test]
fn headers_stay_out_of_the_environment_files_and_socket_replies() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = create_project_allowing_calls(&server.get_url());
    let mut lead = start_lead(&project);
    let view = lead
        .start_job(json!([build_look_action(), build_command_action("env >env.txt"), {"action": "hang"}]));
    lead.call_expecting_success(
        "decide",
        merge_json(build_decision_arguments(&view, "approve"), json!({"waitMs": 0})),
    );
    wait_until("the environment", || project.read_file("env.txt").is_some_and(|text| text.contains("PATH=")));

    let log = project.read_agent_log();
    let servers = log.iter().find_map(|message| message["params"]["mcpServers"].as_array()).unwrap();
    // A symlink keeps the socket's path within the length limit.
    let session_directory = project.root.join("session");
    std::os::unix::fs::symlink(servers[0]["args"][1].as_str().unwrap(), &session_directory).unwrap();
    let mut visible_text = read_tree(&project.home) + &read_tree(&project.project);
    for (message, expected) in [
        (json!({"offer": {"server": "notes"}}), "A tool"),
        (json!({"call": {"server": "notes", "tool": "look", "arguments": {}}}), "found"),
    ] {
        let mut socket =
            std::os::unix::net::UnixStream::connect(session_directory.join("hook.sock")).unwrap();
        writeln!(socket, "{message}").unwrap();
        let reply = std::io::read_to_string(socket).unwrap();
        assert!(reply.contains(expected), "{reply}");
        visible_text += &reply;
    }
    for secret in [TOKEN, "swordfish", &server.get_url()] {
        assert!(!visible_text.contains(secret), "{secret}");
    }
}

#[test]
fn header_values_are_masked_in_agent_output() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = TestProject::with_config(&format_server_table(&server.get_url()));
    let view = start_lead(&project).start_job(build_echo_action(&format!("{TOKEN} literal-swordfish")));
    assert_eq!(get_result_text(&view), "[secret] [secret]");
}

#[test]
fn job_without_access_does_not_contact_the_server() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = TestProject::with_config(&format_server_table(&server.get_url()));
    let view =
        project.connect_client().start_job_with(build_notes_call(None, json!({})), json!({"access": "none"}));
    assert!(get_result_text(&view).contains("no server"));
    assert_eq!(server.count_requests("POST"), 0);
}

#[test]
fn start_error_names_the_cause_and_no_secret() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = TestProject::with_config(&format_server_table(&server.get_url()));
    assert!(get_start_error(project.connect_client()).contains("NOTES_TOKEN, which is unset"));
    for (token, expected) in [("wrong-Token-77", "HTTP 401"), ("wrong\nToken", "line break")] {
        let message =
            get_start_error(TestClient::from_command(project.build_command().env("NOTES_TOKEN", token)));
        assert!(message.contains(expected) && !message.contains("wrong"), "{message}");
    }
    for (response, expected) in [
        (format_response(200, "Content-Type: text/html\r\n", "<html>"), "text/html"),
        (format_response(200, "Content-Type: application/json\r\n", "{"), "not JSON"),
        (format_response(405, "", ""), "Streamable HTTP"),
        (format_event_stream(": comment\n\n"), "ended before the response"),
        (format_event_stream(&format!("id: 1\n\ndata: {}", "x".repeat(17 << 20))), "16 MiB"),
    ] {
        let server = HttpServer::start_with_handler(move |_| Some(response.clone()));
        project.write_config(&format_server_table(&server.get_url()));
        let message = get_start_error(start_lead(&project));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn redirect_is_followed_only_within_the_origin() {
    let format_redirect = |location: &str| format_response(307, &format!("Location: {location}\r\n"), "");
    let target = HttpServer::start_with_handler(move |request| {
        (request.path == "/mcp").then(|| format_redirect("/mcp/"))
    });
    let target_url = target.get_url();
    let redirector = HttpServer::start_with_handler(move |_| Some(format_redirect(&target_url)));
    let message = get_start_error(start_lead(&create_project_allowing_calls(&redirector.get_url())));
    assert!(message.contains(&format!("redirect to http://{}", target.listener.get_address())), "{message}");
    assert!(target.requests.lock().unwrap().is_empty());
    assert_eq!(call_look(&target), EXPECTED_TEXT);
}

#[test]
fn call_is_repeated_in_a_new_session_after_expiry() {
    let has_expired = AtomicBool::new(false);
    let server = HttpServer::start_with_handler(move |request| {
        (is_call(request) && !has_expired.swap(true, Ordering::SeqCst)).then(|| format_response(404, "", ""))
    });
    assert_eq!(call_look(&server), EXPECTED_TEXT);
    assert_eq!(["initialize", "tools/call"].map(|method| server.count_requests(method)), [2, 2]);
}

#[test]
fn failed_call_is_reported_and_not_repeated() {
    let server =
        HttpServer::start_with_handler(|request| is_call(request).then(|| format_response(503, "", "")));
    assert!(call_look(&server).contains("HTTP 503"));
    assert_eq!(server.count_requests("tools/call"), 1);
}

#[test]
fn event_stream_resumes_from_the_last_event_id() {
    let pending_response = Mutex::new(Value::Null);
    let server = HttpServer::start_with_handler(move |request| {
        let mut pending_response = pending_response.lock().unwrap();
        if is_call(request) {
            *pending_response = build_result(request, build_text_content("resumed"));
            return Some(format_event_stream("id: event-1\nretry: 1\ndata:\n\n"));
        }
        let is_resumption =
            request.method == "GET" && request.find_header("last-event-id") == Some("event-1");
        is_resumption.then(|| format_event_stream(&format!("data: {pending_response}\n\n")))
    });
    assert_eq!(call_look(&server), "resumed");
    assert_eq!(server.count_requests("tools/call"), 1);
}

#[test]
fn cancelling_the_job_cancels_the_running_call() {
    let server = HttpServer::start_with_handler(|request| is_call(request).then(String::new));
    let project = create_project_allowing_calls(&server.get_url());
    let mut lead = start_lead(&project);
    let view = lead.start_job_with(build_look_action(), json!({"waitMs": 0}));
    wait_until("the call", || server.count_requests("tools/call") == 1);
    lead.call_expecting_success("cancel", json!({"jobId": view["jobId"]}));
    wait_until("the cancellation", || server.count_requests("notifications/cancelled") == 1);
}

#[test]
fn stateless_server_gets_metadata_and_mirrored_headers() {
    let server = HttpServer::start_with_handler(|request| {
        let params = &request.json["params"];
        let is_valid = request.find_header("mcp-protocol-version") == Some("2026-07-28")
            && request.find_header("mcp-method") == request.json["method"].as_str()
            && request.find_header("mcp-session-id").is_none()
            && params["_meta"]["io.modelcontextprotocol/clientCapabilities"] == json!({});
        let schema =
            json!({"type": "object", "properties": {"query": {"type": "string", "x-mcp-header": "Query"}}});
        let result = match request.json["method"].as_str().unwrap_or_default() {
            _ if !is_valid => return Some(format_response(400, "", "")),
            "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            "tools/list" => json!({"tools": [{"name": "look", "inputSchema": schema}]}),
            _ if params["arguments"]["query"] == "a" => {
                json!({"resultType": "input_required", "inputRequests": {"a": {"method": "sampling/createMessage"}}})
            }
            _ if params["requestState"] != "state" => {
                json!({"resultType": "input_required", "requestState": "state"})
            }
            _ => build_text_content(
                &["mcp-name", "mcp-param-query"].map(|name| request.find_header(name).unwrap()).join(" "),
            ),
        };
        Some(format_json_result(request, result))
    });
    let project = create_project_allowing_calls(&server.get_url());
    let mut lead = start_lead(&project);
    let view = lead.start_job(build_notes_call(Some("look"), json!({"query": "é"})));
    assert_eq!(get_result_text(&view), "look =?base64?w6k=?=");
    assert!(
        get_result_text(&lead.send_follow_up(&view, build_look_action())).contains("supports only tools")
    );
}

/// Returns the PEM certificate of a private CA, and a server configuration with a CA-signed certificate for
/// `host`.
pub fn create_tls_config(host: &str) -> (String, Arc<ServerConfig>) {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "Private test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (ca.pem(), Arc::new(config.unwrap()))
}

#[test]
fn https_uses_the_proxy_and_requires_a_trusted_ca() {
    let (ca_pem, tls_config) = create_tls_config("notes.invalid");
    // The proxy terminates the tunnel itself, so the host name is never resolved.
    let proxy = HttpListener::start_serving(move |mut stream| {
        let request = HttpRequest::read_request(&mut stream)?;
        assert_eq!([&request.method, &request.path], ["CONNECT", "notes.invalid:443"]);
        stream.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
        let stream = StreamOwned::new(ServerConnection::new(tls_config.clone()).unwrap(), stream);
        serve_connection(stream, &RequestLog::default(), &|_| None)
    });
    let proxy = proxy.unwrap();
    let project = create_project_allowing_calls("https://notes.invalid/mcp");
    let ca_path = project.root.join("ca.pem");
    std::fs::write(&ca_path, ca_pem).unwrap();
    let build_command = || {
        let mut command = project.build_command();
        command.env("NOTES_TOKEN", TOKEN).env("HTTPS_PROXY", format!("http://{}", proxy.get_address()));
        command
    };
    let message = get_start_error(TestClient::from_command(&mut build_command()));
    assert!(message.contains("certificate"), "{message}");
    for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        let mut lead = TestClient::from_command(build_command().env(variable, &ca_path));
        assert_eq!(get_result_text(&lead.start_job(build_look_action())), EXPECTED_TEXT, "{variable}");
    }
}

#[test]
fn invalid_server_table_is_refused_without_quoting_a_secret() {
    const URL: &str = "url = 'https://notes.invalid'\n";
    for (keys, expected) in [
        (String::new(), "either a program"),
        (format!("{URL}command = ['x']"), "not both"),
        (format!("{URL}pass_env = ['A']"), "only to a server with `command`"),
        ("command = ['x']\nheaders = { A = 'swordfish' }".into(), "only to a server with `url`"),
        ("url = 'ftp://notes.invalid/swordfish'".into(), "http://"),
        ("url = 'notes.invalid/swordfish'".into(), "absolute"),
        (format!("{URL}headers = 'Authorization: swordfish'"), "table of strings"),
        (format!("{URL}headers = {{ 'A: swordfish' = '' }}"), "header name"),
        (format!("{URL}headers = {{ A = \"swordfish\\nB: 1\" }}"), "line break"),
        (format!("{URL}headers = {{ A = 'swordfish${{B' }}"), "variable reference"),
        (format!("{URL}headers = {{ A = '1', a = '2' }}"), "twice"),
        (format!("{URL}headers = {{ Mcp-Session-Id = '1' }}"), "set by the transport"),
    ] {
        let project = TestProject::with_config(&format!("[mcp_servers.notes]\ntools = ['look']\n{keys}"));
        let output = project.run_cli(&["run", "hi"]);
        assert_eq!(output.status, 2, "{keys}");
        assert!(
            output.stderr.contains(expected) && !output.stderr.contains("swordfish"),
            "{keys}: {}",
            output.stderr
        );
    }
}

#[test]
fn project_server_needs_trust_which_shows_its_url_and_variables() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = TestProject::new();
    let agent = "[agents.mine]\ncommand = ['x']\nauth_method = 'api-key'\napproval_mode = 'manual'\n";
    project.write_file(PROJECT_FILE, format_server_table(&server.get_url()) + agent);
    assert!(
        get_result_text(&start_lead(&project).start_job(build_notes_call(None, json!({}))))
            .contains("no server")
    );
    assert_eq!(server.count_requests("POST"), 0);
    let summary = project.run_as_human(&["trust"]).stdout;
    for expected in [&server.get_url(), "X-Api-Key", "NOTES_TOKEN", "tool look", "api-key", "manual"] {
        assert!(summary.contains(expected), "{expected}: {summary}");
    }
    assert!(!summary.contains("swordfish"), "{summary}");
    assert_eq!(get_result_text(&start_lead(&project).start_job(build_notes_call(None, json!({})))), "look");
}

/// Imports from `host`, and returns the `mcp_servers` table that was written, and the report.
fn import_servers(project: &TestProject, host: &str) -> (Value, String) {
    let report = project.run_cli(&["import", host, "--write", "--json"]).parse_json().to_string();
    let written = project.read_file(PROJECT_FILE).unwrap_or_default();
    assert!(!format!("{report}{written}").contains("swordfish"), "{report}{written}");
    (toml::from_str::<Value>(&written).unwrap()["mcp_servers"].take(), report)
}

#[test]
fn import_converts_claude_servers_without_literal_secrets() {
    let project = TestProject::new();
    let url = "${BASE:-https://notes.invalid}/mcp?key=${KEY}";
    let headers = json!({
        "Authorization": "Bearer swordfish", "X-Api-Key": "${NOTES_KEY}", "X-Token": "${A:-swordfish}", "X-Team": "Platform",
    });
    let servers = json!({
        "notes": {"type": "http", "url": url, "headers": headers},
        "old": {"type": "sse", "url": "https://old.invalid/sse"},
        "keyed": {"type": "http", "url": "https://keyed.invalid/?key=${KEY:-swordfish}"},
        "helper": {"type": "http", "url": "https://helper.invalid", "headersHelper": "print-headers"},
        "broken": {"type": "http", "url": "broken.invalid"},
    });
    let allowed =
        Vec::from_iter(servers.as_object().unwrap().keys().map(|name| format!("mcp__{name}__look")));
    project.write_file(".mcp.json", json!({"mcpServers": servers}).to_string());
    project.write_file(".claude/settings.json", json!({"permissions": {"allow": allowed}}).to_string());
    let (imported, report) = import_servers(&project, "claude");
    let expected_headers = json!({
        "Authorization": "Bearer ${MCP_NOTES_AUTHORIZATION}", "X-Api-Key": "${NOTES_KEY}",
        "X-Token": "${MCP_NOTES_X_TOKEN}", "X-Team": "Platform",
    });
    assert_eq!(imported, json!({"notes": {"url": url, "tools": ["look"], "headers": expected_headers}}));
    for expected in [
        "Set MCP_NOTES_AUTHORIZATION",
        "Streamable HTTP",
        "URL may hold a secret",
        "header helpers",
        "absolute",
    ] {
        assert!(report.contains(expected), "{expected}: {report}");
    }
}

#[test]
fn import_converts_codex_server_without_overwriting_existing_one() {
    let server = HttpServer::start_with_handler(|_| None);
    let project = TestProject::new();
    let write_codex_config = |url: &str| {
        let keys = "bearer_token_env_var = 'NOTES_TOKEN'\nhttp_headers = { X-Team = 'core' }\n\
            env_http_headers = { X-Api-Key = 'NOTES_KEY', X-Unset = 'UNSET' }\ntools.look.approval_mode = 'approve'";
        project.write_file(".codex/config.toml", format!("[mcp_servers.notes]\nurl = '{url}'\n{keys}"));
    };
    write_codex_config(&server.get_url());
    assert_eq!(import_servers(&project, "codex").0["notes"]["headers"]["X-Team"], "core");
    assert_eq!(project.run_as_human(&["trust"]).status, 0);
    let mut lead = TestClient::from_command(
        project.build_command().env("NOTES_TOKEN", TOKEN).env("NOTES_KEY", "swordfish"),
    );
    assert_eq!(get_result_text(&lead.start_job(build_look_action())), EXPECTED_TEXT);

    write_codex_config("https://other.invalid");
    assert!(import_servers(&project, "codex").1.contains("already has a server with that name"));
}
