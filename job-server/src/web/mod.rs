//! The web port: the dashboard's files, the JSON that they read, and Prometheus metrics.

mod api;
mod graph;
mod guard;
mod prometheus;

use anyhow::Result;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;
use tonic::service::Routes;

use crate::config;
use crate::jobs::Monitor;
use crate::listen::{self, Strangers};
use guard::Guard;

pub const DEFAULT_PORT: u16 = 8074;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/app.js", SCRIPT, include_str!("assets/app.js")),
    ("/common.js", SCRIPT, include_str!("assets/common.js")),
    ("/graph.js", SCRIPT, include_str!("assets/graph.js")),
    ("/job.js", SCRIPT, include_str!("assets/job.js")),
    ("/logs.js", SCRIPT, include_str!("assets/logs.js")),
    ("/stages.js", SCRIPT, include_str!("assets/stages.js")),
    ("/tables.js", SCRIPT, include_str!("assets/tables.js")),
];

pub struct Site {
    listener: TcpListener,
    config: config::Web,
    pub url: String,
}

impl Site {
    pub async fn bind(config: &config::Web, port: u16) -> Result<Self> {
        let listener = listen::bind(&config.web_host, port, "--web-port").await?;
        Ok(Self { url: format!("http://{}", listener.local_addr()?), listener, config: config.clone() })
    }

    pub async fn serve(self, monitor: Monitor, strangers: Strangers) -> Result<()> {
        let is_local = self.listener.local_addr()?.ip().is_loopback();
        let connections = listen::connections(self.listener, is_local.then(|| strangers.clone()));
        let add_file = |router: Router<Monitor>, (path, kind, text)| {
            router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
        };
        let router = FILES
            .into_iter()
            .fold(api::routes(), add_file)
            .route(prometheus::PATH, get(prometheus::scrape))
            .layer(axum::middleware::from_fn_with_state(Guard::new(self.config, strangers), guard::check))
            .with_state(monitor);
        let mut server = tonic::transport::Server::builder().accept_http1(true);
        Ok(server.add_routes(Routes::from(router)).serve_with_incoming(connections).await?)
    }
}
