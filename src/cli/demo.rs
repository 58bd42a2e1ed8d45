//! `levee demo`: a gateway in front of private, seeded servers that last as long as it does.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use clap::Args;
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::json;

use super::serve::shutdown_signal;
use super::shop::Shop;
use super::tour;
use crate::config::Config;
use crate::sandbox;
use crate::sandbox::{PrivatePostgres, PrivateRedis};
use crate::server::Server;
use crate::telemetry::logs;

/// The row of `users` for which the demo signs a JWT.
const USER: &str = "7";
const JWT_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Args)]
pub struct DemoOptions {
    /// Where to serve [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where to serve the status page and metrics [default: 127.0.0.1:8081, or a free port]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<SocketAddr>,
    /// The port of the shop front, on 127.0.0.1 [default: 8082, or a free port]
    #[arg(long, value_name = "PORT", conflicts_with = "tour")]
    shop_port: Option<u16>,
    /// Stage seven classic cache failures, print what clients saw and what Postgres counted, and exit
    #[arg(long)]
    tour: bool,
}

pub fn run(options: DemoOptions) -> anyhow::Result<()> {
    let outcome = super::block_on(None, async {
        // Caught from here on, so that an early Ctrl-C also stops the servers in order.
        let shutdown = shutdown_signal()?;
        let shop = if options.tour { None } else { Some(Shop::bind(options.shop_port).await?) };
        eprintln!("Starting private servers");
        let mut postgres = PrivatePostgres::start(if options.tour { tour::POSTGRES_SETTINGS } else { &[] })?;
        postgres.psql(include_str!("../../config/demo.sql"))?;
        let mut redis = match sandbox::redis_server() {
            Ok(_) => {
                Some(PrivateRedis::start(&["--maxmemory", "256mb", "--maxmemory-policy", "volatile-lfu"])?)
            }
            Err(why) => {
                eprintln!("Going on with two tiers. {why}");
                None
            }
        };

        let [token, jwt_secret] = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string());
        // In place of the real environment, which may name a real database.
        let variables = [
            ("DATABASE_URL", postgres.url()),
            ("LEVEE_POLICIES__URL", postgres.url_of("authenticator")),
            ("REDIS_URL", redis.as_ref().map(PrivateRedis::url).unwrap_or_default()),
            ("LEVEE_AUTH__TOKEN", token.clone()),
            ("LEVEE_AUTH__JWT_SECRET", jwt_secret.clone()),
            ("LEVEE_SERVER__LISTEN", options.listen.unwrap_or_else(|| usual_or_free(8080)).to_string()),
            (
                "LEVEE_SERVER__ADMIN_LISTEN",
                options.admin_listen.unwrap_or_else(|| usual_or_free(8081)).to_string(),
            ),
            ("LEVEE_SERVER__CORS_ORIGINS", shop.as_ref().map_or("[]".into(), Shop::origins)),
            ("LEVEE_LOG__LEVEL", "warn".into()),
        ];
        let overrides = if options.tour { tour::VARIABLES } else { &[] };
        let variables =
            variables.into_iter().chain(overrides.iter().map(|&(name, value)| (name, value.into())));
        let config = Config::parse(
            include_str!("../../config/demo.toml"),
            variables.map(|(name, value)| (name.into(), value)),
        )?;
        logs::install(&config.log);
        let jwt = sign_in(&config, &jwt_secret)?;
        let server = Server::start(config).await?;
        let Some(shop) = shop else {
            let tour = tour::run(server.address, &mut postgres, redis.as_mut());
            return tokio::select! {
                served = server.run(shutdown) => served,
                toured = tour => toured,
            };
        };
        println!("{}", suggestions(&server, &shop, &psql_command(&postgres)?, &token, &jwt));
        shop.serve(server.address, USER, &jwt);
        server.run(shutdown).await
    });
    logs::finish(outcome)
}

/// A JWT for [`USER`], as an identity provider would issue it. Its secret is known only to this process.
fn sign_in(config: &Config, secret: &str) -> anyhow::Result<String> {
    let expiry = get_current_timestamp() + JWT_SECONDS;
    let claims =
        json!({ "sub": USER, "iss": config.auth.issuer, "aud": config.auth.audience, "exp": expiry });
    Ok(jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes())?)?)
}

fn usual_or_free(port: u16) -> SocketAddr {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    if TcpListener::bind(usual).is_ok() {
        return usual;
    }
    eprintln!("Port {port} is taken, so the lines below name another");
    (Ipv4Addr::LOCALHOST, 0).into()
}

fn psql_command(postgres: &PrivatePostgres) -> anyhow::Result<String> {
    let is_on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join("psql").is_file());
    let psql = if is_on_path {
        "psql".into()
    } else {
        format!("'{}'", sandbox::postgres_program("psql")?.display())
    };
    Ok(format!("{psql} {}", postgres.url()))
}

fn suggestions(server: &Server, shop: &Shop, psql: &str, token: &str, jwt: &str) -> String {
    let (url, admin) = (format!("http://{}", server.address), format!("http://{}", server.admin_address));
    let shop = shop.address;
    let [as_writer, as_user] = [token, jwt]
        .map(|token| format!("-H 'Authorization: Bearer {token}' -H 'Content-Type: application/json'"));
    format!(
        r#"
Open the shop at http://{shop}/ and keep it in view: its pages follow the database.

Levee is serving {url}. Try these in another terminal.

Read a row twice. Cache-Status says who answered: Postgres, then memory.
  curl -i {url}/products/42
  curl -i {url}/products/42

Change it behind Levee's back, and read it again. It also moves to the top of http://{shop}/?order=price
  {psql} -c "UPDATE products SET price = 1.25 WHERE id = 42"
  curl {url}/products/42

List the three cheapest lamps, with their brands. Lists are cached, and as fresh as rows.
  curl '{url}/products?category=eq.7&order=price&limit=3&select=name,price,brands(name)'

Search, and read a product with its latest reviews.
  curl '{url}/products?search=wfts(english).copper+kettle&limit=3&select=id,name'
  curl '{url}/products/42?select=name,reviews(stars,body,users(name))&reviews.order=created.desc&reviews.limit=2'

Read a view, and call a function. Levee works out from their SQL which changes drop each reply.
  curl {url}/cards/42
  curl '{url}/rpc/rating?product=42'

Write through Levee.
  curl -X PATCH {url}/products/42 {as_writer} -d '{{"name": "Sandbag"}}'

Sell one. The stock never goes below zero.
  curl {url}/products/42/stock/decrement {as_writer} -d '{{"by": 1}}'

Post a review as user {USER}, whose JWT this is. They may change only their own reviews.
  curl {url}/reviews {as_user} -d '{{"product_id": 42, "stars": 5, "body": "It keeps the water out."}}'

List their orders. The request names no user: a policy in Postgres decides.
Then deliver them, with http://{shop}/?orders in view.
  curl '{url}/orders?select=user_id,item,status' {as_user}
  {psql} -c "UPDATE orders SET status = 'delivered' WHERE user_id = {USER}"

Read several rows at once.
  curl '{url}/users?ids=3,1,9'

The API is described at {url}/docs and the status page is {admin}/
Ctrl-C stops the demo and removes its data."#
    )
}
