//! Exports spans by OTLP over HTTP when the standard `OTEL_*` environment variables enable it.

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;
use percent_encoding::percent_decode_str;
use reqwest::Identity;
use reqwest::blocking::Client;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::os::http;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Exports the queued spans when dropped.
pub(super) struct Telemetry(SdkTracerProvider);

impl Telemetry {
    pub(super) fn from_environment() -> Option<Self> {
        if !is_export_enabled() {
            return None;
        }
        let exporter = match build_exporter() {
            Ok(exporter) => exporter,
            Err(error) => {
                _ = writeln!(io::stderr(), "Spans are not exported: {}", http::format_error_chain(&*error));
                return None;
            }
        };
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(build_resource());
        Some(Self(provider.build()))
    }

    /// Builds a layer that exports this crate's spans. Log events are excluded, because they may quote an agent.
    pub(super) fn build_layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let span_filter = filter_fn(|metadata| {
            metadata.is_span() && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
        });
        tracing_opentelemetry::layer()
            .with_location(false)
            .with_threads(false)
            .with_tracer(self.0.tracer(env!("CARGO_PKG_NAME")))
            .with_filter(span_filter)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_TIMEOUT) {
            tracing::warn!("cannot export the remaining spans (timeout {FLUSH_TIMEOUT:?}): {error}");
        }
    }
}

/// Returns `None` if the variable `name` is unset or empty, as OpenTelemetry specifies.
fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The `OTEL_EXPORTER_OTLP_TRACES_*` variable takes precedence over `OTEL_EXPORTER_OTLP_*`.
fn read_exporter_option(suffix: &str) -> Option<String> {
    read_variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
        .or_else(|| read_variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
}

fn is_export_enabled() -> bool {
    if read_variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match read_variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim().eq_ignore_ascii_case("otlp")),
        None => read_exporter_option("ENDPOINT").is_some(),
    }
}

fn build_exporter() -> Result<SpanExporter, Box<dyn Error>> {
    // The library would default to JSON, because its `http-json` feature is enabled.
    let protocol = match read_exporter_option("PROTOCOL").map(|name| name.trim().to_lowercase()).as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(name) => {
            _ = writeln!(io::stderr(), "The OTLP protocol `{name}` is not supported; using http/protobuf.");
            Protocol::HttpBinary
        }
    };
    Ok(SpanExporter::builder()
        .with_http()
        .with_protocol(protocol)
        .with_http_client(build_client()?)
        .build()?)
}

/// Builds the HTTP client, because the exporter's default client ignores the certificate variables.
fn build_client() -> Result<Client, Box<dyn Error>> {
    http::install_crypto_provider();
    let timeout_ms = read_exporter_option("TIMEOUT").and_then(|value| value.parse().ok());
    let mut builder = Client::builder()
        .timeout(timeout_ms.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis));
    if let Some(path) = read_exporter_option("CERTIFICATE") {
        builder =
            builder.tls_certs_only(http::read_certificates("OTEL_EXPORTER_OTLP_CERTIFICATE", path.as_ref())?);
    }
    let mut identity_pem = String::new();
    for suffix in ["CLIENT_CERTIFICATE", "CLIENT_KEY"] {
        if let Some(path) = read_exporter_option(suffix) {
            identity_pem += &std::fs::read_to_string(&path)
                .map_err(|error| format!("cannot load OTEL_EXPORTER_OTLP_{suffix} ({path}): {error}"))?;
            identity_pem.push('\n');
        }
    }
    if !identity_pem.is_empty() {
        builder = builder.identity(Identity::from_pem(identity_pem.as_bytes())?);
    }
    // A blocking client must not be built on a thread of the async runtime.
    Ok(std::thread::spawn(|| builder.build()).join().expect("building a client does not panic")?)
}

/// `OTEL_SERVICE_NAME` overrides `OTEL_RESOURCE_ATTRIBUTES`, which overrides the default service name.
fn build_resource() -> Resource {
    let mut builder = Resource::builder().with_service_name(env!("CARGO_PKG_NAME"));
    // The SDK does not decode the values in `OTEL_RESOURCE_ATTRIBUTES`.
    for (key, value) in &EnvResourceDetector::new().detect() {
        let decoded = percent_decode_str(&value.as_str()).decode_utf8_lossy().into_owned();
        builder = builder.with_attribute(KeyValue::new(key.clone(), decoded));
    }
    if let Some(service_name) = read_variable("OTEL_SERVICE_NAME") {
        builder = builder.with_service_name(service_name);
    }
    builder.build()
}
