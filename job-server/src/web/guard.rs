//! Who may use the web port. A browser sends requests here for any page that it has open, so being
//! the server's own user is not enough.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tonic::transport::server::TcpConnectInfo;

use super::prometheus;
use crate::config;
use crate::listen::{Stranger, Strangers};

/// No form can send it, and no script of another origin without leave, which is never given.
const ACTION_HEADER: &str = "x-gantry-action";
const RESPONSE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    config: config::Web,
    strangers: Strangers,
}

impl Guard {
    pub fn new(config: config::Web, strangers: Strangers) -> Arc<Self> {
        Arc::new(Self { config, strangers })
    }

    /// Anybody can point a name of theirs at this server, and their pages would then be of its origin.
    fn answers_to(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let (name, config::Web { web_host, web_names, .. }) = (authority.host(), &self.config);
        let mut names = web_names.iter().map(String::as_str).chain([web_host.as_str(), "localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|own| own.eq_ignore_ascii_case(name))
    }

    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let (path, is_reading) = (request.uri().path(), request.method() == Method::GET);
        let peer = request.extensions().get::<TcpConnectInfo>().and_then(TcpConnectInfo::remote_addr);
        match peer.and_then(|peer| self.strangers.find(peer)) {
            Some(Stranger::OtherUser) if path == prometheus::PATH && self.config.public_metrics => {}
            Some(Stranger::OtherUser) => {
                return Some(
                    "This server answers only the user who started it. --public-metrics opens /metrics to others.",
                );
            }
            Some(Stranger::Worker) => return Some("Workers cannot use the dashboard."),
            None => {}
        }
        let host = header("host").or(request.uri().authority().map(Authority::as_str)).unwrap_or_default();
        if !self.answers_to(host) {
            return Some("This server does not go by that name. Its operator can list it in --web-names.");
        }
        let is_foreign = header("sec-fetch-site")
            .is_some_and(|site| !["same-origin", "none"].contains(&site))
            || header("origin")
                .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, rest)| rest != host));
        // A link may lead to the page, which itself holds no data.
        if is_foreign && !(is_reading && path == "/") {
            return Some("Pages of other sites cannot use the dashboard.");
        }
        (!request.method().is_safe() && header(ACTION_HEADER).is_none())
            .then_some("A request that changes something needs the header X-Gantry-Action.")
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
