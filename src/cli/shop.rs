//! The demo's shop front: the files of `examples/shop` and of the client, on a port of their own, as a web server
//! would serve them.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;

use crate::http::file::{self, SCRIPT};

const USUAL_PORT: u16 = 8082;

/// Trusted Types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'self'; connect-src http:; base-uri 'none'; form-action 'self'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

const FILES: [(&str, &str, &str); 20] = [
    ("/", "text/html; charset=utf-8", include_str!("../../examples/shop/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("../../examples/shop/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../../examples/shop/style.css")),
    ("/api.js", SCRIPT, include_str!("../../examples/shop/api.js")),
    ("/follow.js", SCRIPT, include_str!("../../examples/shop/follow.js")),
    ("/listing.js", SCRIPT, include_str!("../../examples/shop/listing.js")),
    ("/main.js", SCRIPT, include_str!("../../examples/shop/main.js")),
    ("/orders.js", SCRIPT, include_str!("../../examples/shop/orders.js")),
    ("/page.js", SCRIPT, include_str!("../../examples/shop/page.js")),
    ("/paging.js", SCRIPT, include_str!("../../examples/shop/paging.js")),
    ("/pictures.js", SCRIPT, include_str!("../../examples/shop/pictures.js")),
    ("/product.js", SCRIPT, include_str!("../../examples/shop/product.js")),
    ("/review.js", SCRIPT, include_str!("../../examples/shop/review.js")),
    ("/scroll.js", SCRIPT, include_str!("../../examples/shop/scroll.js")),
    ("/session.js", SCRIPT, include_str!("../../examples/shop/session.js")),
    ("/clients/js/fetch.js", SCRIPT, include_str!("../../clients/js/fetch.js")),
    ("/clients/js/index.js", SCRIPT, include_str!("../../clients/js/index.js")),
    ("/clients/js/source.js", SCRIPT, include_str!("../../clients/js/source.js")),
    ("/clients/js/stream.js", SCRIPT, include_str!("../../clients/js/stream.js")),
    ("/clients/js/watch.js", SCRIPT, include_str!("../../clients/js/watch.js")),
];

pub struct Shop {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Shop {
    /// Only on loopback, as the shop signs in whoever asks.
    pub async fn bind(port: Option<u16>) -> anyhow::Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match (bind(port.unwrap_or(USUAL_PORT)).await, port) {
            (Err(_), None) => bind(0).await,
            (bound, _) => bound,
        };
        let listener = listener.context("can't listen for the shop: choose another --shop-port")?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// What the gateway needs as `server.cors_origins`.
    pub fn origins(&self) -> String {
        let origins = ["127.0.0.1", "localhost"].map(|host| format!("http://{host}:{}", self.address.port()));
        json!(origins).to_string()
    }

    /// Serves until the process ends. Signing in gives the `jwt` of `user`.
    pub fn serve(self, mut gateway: SocketAddr, user: &str, jwt: &str) {
        // Browsers do not connect to 0.0.0.0.
        if gateway.ip().is_unspecified() {
            gateway.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let settings = format!("export const API = \"http://{gateway}\";\n");
        let session = Json(json!({ "id": user, "token": jwt }));
        let mut router = Router::new()
            .route("/settings.js", file::serve(SCRIPT, POLICY, settings.into()))
            .route("/sign-in", post(async move || session));
        for (path, content_type, body) in FILES {
            router = router.route(path, file::serve(content_type, POLICY, body.into()));
        }
        tokio::spawn(axum::serve(self.listener, router).into_future());
    }
}
