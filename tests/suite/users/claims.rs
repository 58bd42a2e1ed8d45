//! JWTs as identity providers issue them, and the keys that they publish.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;

use crate::harness::*;
use crate::users::access::{OWNED, SECRET, claims, guarded, sign, user};

fn status(levee: &Levee, token: &str) -> u16 {
    levee.send(Request::get("/users/1").bearer(token)).status
}

/// The status that user 1 gets with these claims added, or removed where they are null.
fn status_with(levee: &Levee, changes: Value) -> u16 {
    status(levee, &sign(&claims(json!("1"), changes), SECRET))
}

#[test]
fn a_claims_name_is_tried_whole_and_then_as_a_path() {
    let world = World::new();
    let requiring = |claims: &str| Levee::start(guarded(&world, &format!("auth.require_claims = {claims}")));
    let keycloak = |role: &str| json!({ "realm_access": { "roles": ["offline", role], "more": 1 } });

    let levee = requiring("{ 'realm_access.roles' = 'member' }");
    assert_eq!([status_with(&levee, keycloak("member")), status_with(&levee, keycloak("guest"))], [200, 403]);
    assert_eq!(status_with(&levee, json!({ "realm_access.roles": "member" })), 200);
    let mut both = keycloak("member");
    both["realm_access.roles"] = json!("guest");
    assert_eq!(status_with(&levee, both), 403);

    let levee = requiring("{ realm_access.roles = 'member' }");
    assert_eq!([status_with(&levee, keycloak("member")), status_with(&levee, keycloak("guest"))], [200, 403]);

    let levee = requiring("{ 'https://shop.example/Claims.role' = 'member' }");
    assert_eq!(status_with(&levee, json!({ "https://shop.example/Claims": { "role": "member" } })), 200);
}

#[test]
fn the_subject_may_be_a_nested_claim() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "auth.subject_claim = 'app_metadata.user'"));
    let statuses = [1, 2].map(|id| status_with(&levee, json!({ "app_metadata": { "user": id } })));
    assert_eq!(statuses, [200, 404]);
}

#[test]
fn scope_is_split_at_spaces_and_no_other_claim_is() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, "auth.require_claims = { scope = 'read', role = 'member' }"));
    for (scope, role, expected) in [
        (json!("openid read"), "member", 200),
        (json!(["openid", "read"]), "member", 200),
        (json!("openid readonly"), "member", 403),
        (json!(""), "member", 403),
        (json!("read"), "former member", 403),
    ] {
        assert_eq!(status_with(&levee, json!({ "scope": scope, "role": role })), expected, "{scope} {role}");
    }
}

#[test]
fn the_audience_may_be_left_out_only_where_claims_are_required() {
    let world = World::new();
    let config = guarded(&world, "").without("auth.audience");
    let levee = Levee::start(config.clone().with("auth.require_claims = { client_id = 'shop' }"));
    assert_eq!(status_with(&levee, json!({ "aud": null, "client_id": "shop" })), 200);
    assert_eq!(status_with(&levee, json!({ "aud": null, "client_id": "another" })), 403);
    assert_eq!(status_with(&levee, json!({ "aud": null, "client_id": "shop", "iss": "another" })), 401);
    config.run(&["serve"]).fails_with(&["auth.audience", "auth.require_claims"]);
}

#[test]
fn a_list_of_required_values_means_any_of_them() {
    let world = World::new();
    let required =
        "auth.require_claims = { azp = ['a', 'b'], app.plan = [1, 2], scope = ['read  own', 'admin'] }";
    let levee = Levee::start(guarded(&world, required));
    for (azp, plan, scope, expected) in [
        (json!("a"), 1, "own openid read", 200),
        (json!("b"), 2, "admin", 200),
        (json!(["c", "b"]), 2, "admin", 200),
        (json!("c"), 1, "admin", 403),
        (json!([]), 1, "admin", 403),
        (Value::Null, 1, "admin", 403),
        (json!("a"), 3, "admin", 403),
        (json!("a"), 1, "read", 403),
    ] {
        let given = json!({ "azp": azp, "app": { "plan": plan }, "scope": scope });
        assert_eq!(status_with(&levee, given.clone()), expected, "{given}");
    }
    let refusal = levee.send(Request::get("/users/1").bearer(&user(1))).is(403);
    assert!(refusal.body.contains("auth.require_claims") && refusal.body.contains("azp"), "{refusal:?}");
}

#[test]
fn a_required_value_from_a_variable_meets_a_boolean_or_a_number() {
    let world = World::new();
    let variables =
        [("LEVEE_AUTH__REQUIRE_CLAIMS__IS_ANONYMOUS", "false"), ("LEVEE_AUTH__REQUIRE_CLAIMS__V", "2")];
    let levee = Levee::start_with(guarded(&world, ""), &variables);
    let statuses = [(false, 2), (true, 2), (false, 1)].map(|(is_anonymous, version)| {
        status_with(&levee, json!({ "is_anonymous": is_anonymous, "v": version }))
    });
    assert_eq!(statuses, [200, 403, 403]);
}

#[test]
fn check_refuses_what_no_token_could_meet() {
    let world = World::new();
    let settings = [
        ("require_claims", "{ azp = [] }"),
        ("require_claims", "{ app = {} }"),
        ("require_claims", "{ app.roles = [] }"),
        ("require_claims", "{ scope = ' ' }"),
        ("require_claims", "{ level = nan }"),
        ("require_claims", "{ iss = 'https://other.example' }"),
        ("issuer", "''"),
        ("issuer", r#""https://login.example\n""#),
        ("audience", "''"),
        ("subject_claim", "''"),
    ];
    let is_passed = |(name, value): &(&str, &str)| {
        let checked = guarded(&world, &format!("auth.{name} = {value}")).run(&["check"]);
        checked.code != Some(1) || !checked.stdout.contains(&format!("FAULT  auth.{name}"))
    };
    assert_eq!(Vec::from_iter(settings.into_iter().filter(is_passed)), []);
}

#[test]
fn a_pending_session_is_refused_unless_the_configuration_asks_for_it() {
    let world = World::new();
    let config = guarded(&world, "resources.users.user_methods = ['DELETE']\nresources.users.live = true");
    let levee = Levee::start(config.clone());
    let statuses = [Value::Null, json!("active"), json!(1_700_000_000), json!("pending")]
        .map(|status| status_with(&levee, json!({ "sts": status })));
    assert_eq!(statuses, [200, 200, 200, 403]);
    let pending = sign(&claims(json!("1"), json!({ "sts": "pending" })), SECRET);
    for request in
        [Request::get("/users/me"), Request::get("/users/1").streamed(), Request::new("DELETE", "/users/1")]
    {
        assert!(levee.send(request.bearer(&pending)).is(403).body.contains("pending"));
    }
    levee.reload(&config.with("auth.require_claims = { sts = ['active', 'pending'] }"));
    assert_eq!(status(&levee, &pending), 200);
}

pub struct Signer {
    pub public: Jwk,
    header: Header,
    key: EncodingKey,
}

impl Signer {
    pub fn new(id: &str) -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let key = EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref());
        let mut public = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
        public.common.key_id = Some(id.into());
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(id.into());
        Self { public, header, key }
    }

    pub fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.header, claims, &self.key).unwrap()
    }
}

/// A new public key, and a token of user 1 that it verifies.
fn signing_key(id: &str) -> (Jwk, String) {
    let signer = Signer::new(id);
    let token = signer.sign(&claims(json!("1"), json!({})));
    (signer.public, token)
}

/// Serves a JWKS.
pub struct Provider {
    pub url: String,
    /// The reply's body, and how often it was fetched.
    state: Arc<Mutex<(Value, u64)>>,
}

impl Provider {
    pub fn start(body: Value) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new((body, 0))));
        let (url, shared) = (format!("http://{}/keys", listener.local_addr().unwrap()), state.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .count();
                let mut state = shared.lock();
                state.1 += 1;
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", state.0);
            }
        });
        Self { url, state }
    }

    fn publish(&self, body: Value) {
        self.state.lock().0 = body;
    }

    fn fetches(&self) -> u64 {
        self.state.lock().1
    }

    fn config(&self, world: &World) -> Config {
        world.config().with(OWNED).set("auth.jwks_url", &self.url)
    }
}

#[test]
fn a_rotated_key_is_fetched_at_a_bounded_rate() {
    let [(old_key, old), (new_key, new), (_, unknown)] = ["old", "new", "unknown"].map(signing_key);
    let (world, provider) = (World::new(), Provider::start(json!({ "keys": [{ "kty": "odd" }, old_key] })));
    let started = Instant::now();
    let levee = Levee::start(provider.config(&world));
    assert_eq!([&old, &new, &user(1)].map(|token| status(&levee, token)), [200, 401, 401]);
    provider.publish(json!({ "keys": [new_key] }));
    eventually("the new key is known", || status(&levee, &new) == 200);
    (0..200).for_each(|_| assert_eq!(status(&levee, &unknown), 401));
    assert!(provider.fetches() <= 1 + started.elapsed().as_secs() / 2);
}

#[test]
fn an_empty_set_replaces_no_keys() {
    let [(key, token), (_, unknown)] = ["known", "unknown"].map(signing_key);
    let (world, provider) = (World::new(), Provider::start(json!({ "keys": [key] })));
    let levee = Levee::start(provider.config(&world));
    assert_eq!(status(&levee, &unknown), 401);

    provider.publish(json!({ "keys": [] }));
    let before = provider.fetches();
    eventually("the empty set is fetched", || status(&levee, &unknown) != 200 && provider.fetches() > before);
    // This token was never sent before, so it is not just remembered.
    assert_eq!(status(&levee, &token), 200);
}

#[test]
fn check_fetches_the_keys() {
    let (world, provider) = (World::new(), Provider::start(json!({ "keys": [] })));
    let config = provider.config(&world).set("auth.jwks_url", format!("{}?key=hush", provider.url));
    config.run(&["check"]).fails_with(&["auth.jwks_url", "no public signing key"]);
    provider.publish(json!({ "issuer": "https://login.example" }));
    assert!(!config.run(&["check"]).fails_with(&["auth.jwks_url", "keys"]).contains("hush"));
    provider.publish(json!({ "keys": [signing_key("one").0] }));
    assert!(config.run(&["check"]).succeeds().contains("auth.jwks_url gives 1 key"));
}
