//! A mock of GitHub behind TLS with a private CA: device login, a Copilot seat, a scripted model.
//!
//! The responses contain only what the Copilot CLI requires, and were not compared with the real service.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use copilot_supervisor::fixture::model::http::{self, HttpListener, HttpRequest, HttpResponse};
use copilot_supervisor::fixture::model::script;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Map, Value, json};

/// A token consists of this prefix followed by the account name.
pub const TOKEN_PREFIX: &str = "gho_MADEUP0123456789";
/// The account that a device login signs in.
pub const DEVICE_ACCOUNT: &str = "device";
/// A host name in the certificate. The name does not resolve, so it is reachable only through a proxy.
pub const ENTERPRISE_DOMAIN: &str = "enterprise.invalid";
pub const MODEL: &str = "scripted";
pub const PREMIUM_MODEL: &str = "scripted-premium";
pub const PREMIUM_MULTIPLIER: f64 = 3.0;

pub struct MockGitHub {
    pub ca_pem: String,
    listener: HttpListener,
    model_calls: Arc<Mutex<Vec<ModelCall>>>,
}

struct ModelCall {
    account: String,
    model: String,
    effort: Option<String>,
}

/// A model in an account's catalog.
#[derive(Clone, Copy)]
pub struct CatalogModel {
    pub id: &'static str,
    pub multiplier: f64,
    pub efforts: &'static [&'static str],
    /// Whether the organization's policy disables the model.
    pub is_disabled: bool,
    /// If any model has a price category, the account is billed in AI credits.
    pub price_category: Option<&'static str>,
    /// The charge for each call, in billionths of an AI credit.
    pub nano_credits: Option<u64>,
    /// Overrides the scripted model's input token count.
    pub input_tokens: Option<u64>,
}

impl CatalogModel {
    pub const fn new(id: &'static str, efforts: &'static [&'static str]) -> Self {
        Self {
            id,
            multiplier: 0.0,
            efforts,
            is_disabled: false,
            price_category: None,
            nano_credits: None,
            input_tokens: None,
        }
    }

    fn build_usage_fields(&self) -> Map<String, Value> {
        let mut fields = Map::new();
        if let Some(nano_credits) = self.nano_credits {
            fields
                .insert("copilot_usage".into(), json!({"total_nano_aiu": nano_credits, "token_details": []}));
        }
        if let Some(tokens) = self.input_tokens {
            let usage = json!({"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1});
            fields.insert("usage".into(), usage);
        }
        fields
    }
}

pub fn format_token(account: &str) -> String {
    format!("{TOKEN_PREFIX}{account}")
}

impl MockGitHub {
    /// The model catalog contains `MODEL`, `PREMIUM_MODEL` and the models in `more`.
    pub fn start_server(more: &[CatalogModel]) -> Self {
        let premium =
            CatalogModel { multiplier: PREMIUM_MULTIPLIER, ..CatalogModel::new(PREMIUM_MODEL, &[]) };
        let offers = [&[CatalogModel::new(MODEL, &[]), premium], more].concat();
        let (ca_pem, tls) = build_private_tls();
        let model_calls = Arc::new(Mutex::new(Vec::new()));
        let calls = model_calls.clone();
        let listener = HttpListener::start_serving(move |socket| {
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
            http::serve_request(&mut stream, |request| handle_request(&request, &offers, &calls))?;
            stream.conn.send_close_notify();
            stream.flush()
        });
        Self { ca_pem, listener: listener.unwrap(), model_calls }
    }

    pub fn get_address(&self) -> SocketAddr {
        self.listener.get_address()
    }

    /// Returns the accounts that called the model, deduplicated and in call order.
    pub fn list_calling_accounts(&self) -> Vec<String> {
        self.list_call_fields(|call| call.account.clone())
    }

    /// Returns the called models in order, deduplicated.
    pub fn list_called_models(&self) -> Vec<String> {
        self.list_call_fields(|call| call.model.clone())
    }

    pub fn count_model_calls(&self) -> usize {
        self.model_calls.lock().unwrap().len()
    }

    /// Returns the model and the effort of the latest call.
    pub fn get_last_call(&self) -> Value {
        json!(self.list_call_fields(|call| json!([call.model, call.effort])).pop())
    }

    fn list_call_fields<T: PartialEq>(&self, field: fn(&ModelCall) -> T) -> Vec<T> {
        let mut values: Vec<_> = self.model_calls.lock().unwrap().iter().map(field).collect();
        values.dedup();
        values
    }
}

fn build_private_tls() -> (String, Arc<ServerConfig>) {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "Private test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let names = ["127.0.0.1".to_owned(), ENTERPRISE_DOMAIN.to_owned(), format!("*.{ENTERPRISE_DOMAIN}")];
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, which a loopback mock does not need"
    )]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (ca.pem(), Arc::new(config.unwrap()))
}

fn handle_request(
    request: &HttpRequest,
    offers: &[CatalogModel],
    model_calls: &Mutex<Vec<ModelCall>>,
) -> HttpResponse {
    let origin = format!("https://{}", request.find_header("host").unwrap_or_default());
    let account =
        request.find_header("authorization").and_then(|value| Some(value.split_once(TOKEN_PREFIX)?.1));
    let body = match (request.path.as_str(), account) {
        ("/login/device/code", _) => json!({
            "device_code": "device", "user_code": "MADE-UP", "verification_uri": origin,
            "expires_in": 600, "interval": 1,
        }),
        ("/login/oauth/access_token", _) => {
            json!({"access_token": format_token(DEVICE_ACCOUNT), "token_type": "bearer", "scope": "read:user"})
        }
        (_, None) => return HttpResponse::from_json(401, json!({"message": "Bad credentials"})),
        ("/user", Some(account)) => json!({"login": account, "id": 1}),
        ("/copilot_internal/user", Some(account)) => json!({
            "login": account, "copilot_plan": "individual", "chat_enabled": true, "is_mcp_enabled": true,
            "token_based_billing": offers.iter().any(|offer| offer.price_category.is_some()),
            // These endpoints direct the CLI's subsequent requests to this server.
            "endpoints": {"api": origin, "telemetry": origin},
        }),
        ("/models", _) => {
            json!({"object": "list", "data": Vec::from_iter(offers.iter().map(build_catalog_entry))})
        }
        ("/chat/completions", Some(account)) => {
            let model = request.json["model"].as_str().unwrap_or_default().to_owned();
            let effort = request.json["reasoning_effort"].as_str().map(str::to_owned);
            let fields = offers.iter().find(|offer| offer.id == model).map(CatalogModel::build_usage_fields);
            model_calls.lock().unwrap().push(ModelCall { account: account.to_owned(), model, effort });
            return script::build_completion_with_fields(&request.json, fields.unwrap_or_default());
        }
        _ => return HttpResponse::build_not_found(),
    };
    HttpResponse::from_json(200, body)
}

fn build_catalog_entry(
    &CatalogModel { id: model, multiplier, efforts, is_disabled, price_category, .. }: &CatalogModel,
) -> Value {
    let mut supports = json!({"streaming": true, "tool_calls": true});
    if !efforts.is_empty() {
        supports["reasoning_effort"] = json!(efforts);
    }
    let mut entry = json!({
        "id": model, "name": model, "model_picker_enabled": true,
        "billing": {"is_premium": multiplier > 0.0, "multiplier": multiplier},
        "policy": {"state": if is_disabled { "disabled" } else { "enabled" }, "terms": ""},
        "supported_endpoints": ["/chat/completions"],
        "capabilities": {
            "type": "chat", "family": model,
            "limits": {"max_context_window_tokens": 200_000, "max_prompt_tokens": 180_000},
            "supports": supports,
        },
    });
    if let Some(category) = price_category {
        entry["model_picker_price_category"] = category.into();
        entry["billing"] = json!({});
    }
    entry
}
