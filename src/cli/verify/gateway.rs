//! Gets replies that the gateway vouches for.

use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{RequestBuilder, Response, StatusCode};

use crate::cli::reach;
use crate::config::Config;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 30;

pub struct Gateway<'a> {
    url: String,
    client: reqwest::Client,
    token: Option<&'a str>,
}

impl<'a> Gateway<'a> {
    /// Without a `url`, it is the one on this machine. Without a user's token, it is read with the service's.
    pub fn new(
        config: &'a Config,
        url: Option<String>,
        users_token: Option<&'a str>,
    ) -> anyhow::Result<Self> {
        let (url, client) = match url {
            Some(url) => reach::api_at(&url, &config.server, REQUEST_TIMEOUT)?,
            None => reach::local_api(&config.server, REQUEST_TIMEOUT)?,
        };
        Ok(Self { url, client, token: users_token.map(str::trim).or(reach::token(&config.auth)) })
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// `path` has no leading slash. The token is sent only where it is needed.
    pub fn get(&self, path: &str, is_public: bool) -> RequestBuilder {
        let request = self.client.get(format!("{}/{path}", self.url));
        match self.token {
            Some(token) if !is_public => request.bearer_auth(token),
            _ => request,
        }
    }
}

/// Sends a request until its reply is neither marked nor a refusal for the moment. That reply must have one
/// of the `expected` statuses.
pub async fn vouched_reply(
    request: impl Fn() -> RequestBuilder,
    expected: &[StatusCode],
) -> anyhow::Result<Response> {
    for _ in 0..ATTEMPTS {
        let reply = request()
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .context("cannot reach the gateway")?;
        let status = reply.status();
        let is_refused = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        if is_refused || reply.headers().contains_key("levee-stale") {
            tokio::time::sleep(Duration::from_secs(1)).await;
        } else if expected.contains(&status) {
            return Ok(reply);
        } else if status == StatusCode::UNAUTHORIZED {
            bail!(
                "the gateway answered {status}: a private resource needs auth.read_token, here and in the gateway"
            );
        } else {
            bail!("the gateway answered {status}: {}", reply.text().await?);
        }
    }
    bail!("the gateway is degraded or keeps refusing, so its replies prove nothing: see its /status")
}
