//! Tests the standard `OTEL_*` environment variables.

use std::sync::{Arc, Mutex};

use copilot_supervisor::fixture::model::http::{self, HttpListener, HttpRequest, HttpResponse};
use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::{TestClient, TestProject, build_echo_action};
use crate::tools::http::create_tls_config;

const JSON_PROTOCOL: (&str, &str) = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");

/// Runs one job with `variables`, and returns the requests that a collector with a private CA received.
fn collect_exports(variables: &[(&str, &str)]) -> Vec<HttpRequest> {
    let (ca_pem, tls_config) = create_tls_config("127.0.0.1");
    let requests = Arc::new(Mutex::new(Vec::new()));
    let request_log = requests.clone();
    let collector = HttpListener::start_serving(move |stream| {
        http::serve_request(
            StreamOwned::new(ServerConnection::new(tls_config.clone()).unwrap(), stream),
            |request| {
                request_log.lock().unwrap().push(request);
                HttpResponse::from_json(200, json!({}))
            },
        )
    });
    let collector = collector.unwrap();
    let project = TestProject::new();
    let ca_path = project.root.join("ca.pem");
    std::fs::write(&ca_path, ca_pem).unwrap();
    let mut command = project.build_command();
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://{}", collector.get_address()));
    let has_ca_variable = variables.iter().any(|(_, value)| *value == "../ca.pem");
    if !has_ca_variable {
        command.env("SSL_CERT_FILE", ca_path);
    }
    TestClient::from_command(command.envs(variables.iter().copied())).start_job(build_echo_action("text"));
    std::mem::take(&mut requests.lock().unwrap())
}

#[test]
#[cfg_attr(not(feature = "otel"), ignore = "needs --features otel")]
fn spans_reach_a_collector_as_protobuf_unless_json_is_selected() {
    for (variables, expected) in [
        (&[][..], "application/x-protobuf"),
        (&[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")], "application/x-protobuf"),
        (&[("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/JSON")], "application/json"),
        (&[JSON_PROTOCOL, ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")], "application/x-protobuf"),
    ] {
        assert_eq!(
            collect_exports(variables)[0].find_header("content-type"),
            Some(expected),
            "{variables:?}"
        );
    }
}

#[test]
#[cfg_attr(not(feature = "otel"), ignore = "needs --features otel")]
fn spans_reach_a_collector_with_the_configured_service_name() {
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "team=core,service.name=my%2Cname");
    for (variables, expected) in [
        (&[JSON_PROTOCOL][..], "copilot-supervisor"),
        (&[JSON_PROTOCOL, attributes], "my,name"),
        (&[JSON_PROTOCOL, attributes, ("OTEL_SERVICE_NAME", "explicit")], "explicit"),
    ] {
        let exports = collect_exports(variables);
        let resource = exports[0].json["resourceSpans"][0]["resource"]["attributes"].as_array().unwrap();
        let name: &Value = resource.iter().find(|pair| pair["key"] == "service.name").unwrap();
        assert_eq!(name["value"]["stringValue"], expected);
    }
}

#[test]
#[cfg_attr(not(feature = "otel"), ignore = "needs --features otel")]
fn spans_reach_a_collector_with_the_configured_certificate_headers_and_compression() {
    let exports = collect_exports(&[
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "../ca.pem"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ]);
    assert_eq!(
        ["x-team", "content-encoding"].map(|name| exports[0].find_header(name)),
        [Some("a b"), Some("gzip")]
    );
}

#[test]
#[cfg_attr(not(feature = "otel"), ignore = "needs --features otel")]
fn spans_reach_a_collector_only_if_the_otlp_exporter_is_enabled() {
    for (variable, expected_count) in [
        (("OTEL_TRACES_EXPORTER", "console, otlp"), 1),
        (("OTEL_TRACES_EXPORTER", "console"), 0),
        (("OTEL_TRACES_EXPORTER", "none"), 0),
        (("OTEL_SDK_DISABLED", "TRUE"), 0),
        (("OTEL_TRACES_SAMPLER", "always_off"), 0),
    ] {
        assert_eq!(collect_exports(&[variable]).len(), expected_count, "{variable:?}");
    }
}
