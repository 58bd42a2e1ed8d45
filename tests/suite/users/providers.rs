//! The manual's lines for each identity provider, with tokens shaped as that provider documents them.

use jsonwebtoken::get_current_timestamp;

use crate::harness::*;
use crate::users::claims::{Provider, Signer};

/// Each has the claims of a user in the team `acme`, and those that make the token one to refuse.
fn tokens() -> Vec<(&'static str, Value, Value)> {
    let keycloak = |organization: Value| {
        json!({
            "iss": "https://login.shop.example/realms/REALM", "sub": "5be7b1c2-6f0e-4b7a-9d43-0c1f1e1a2b3c",
            "aud": "account", "typ": "Bearer", "azp": "CLIENT", "scope": "openid organization:*",
            "realm_access": { "roles": ["offline_access"] }, "organization": organization,
        })
    };
    let clerk = |status: Option<&str>| {
        let mut claims = json!({
            "iss": "https://clerk.shop.example", "sub": "user_2x9", "sid": "sess_2x9", "v": 2, "fva": [7, -1],
            "azp": "https://shop.example", "nbf": get_current_timestamp() - 5, "o": { "id": "acme", "rol": "admin" },
        });
        status.into_iter().for_each(|status| claims["sts"] = status.into());
        claims
    };
    vec![
        (
            "Auth0",
            json!({
                "iss": "https://TENANT.auth0.com/", "sub": "auth0|65f1c0de", "azp": "CLIENT", "org_id": "acme",
                "aud": ["https://api.shop.example", "https://TENANT.auth0.com/userinfo"], "scope": "openid profile",
            }),
            json!({ "aud": "https://api.other.example" }),
        ),
        (
            "Cognito",
            json!({
                "iss": "https://issuer-cognito-idp.REGION.amazonaws.com/POOL", "sub": "0e7c4a52-1d7b-4c0a-8f55-3a9b6d2e7f10",
                "client_id": "CLIENT", "token_use": "access", "version": 2, "cognito:groups": ["staff", "acme"],
            }),
            json!({ "client_id": "OTHER" }),
        ),
        ("Clerk", clerk(None), json!({ "azp": "https://other.example" })),
        ("Clerk", clerk(Some("active")), json!({ "sts": "pending" })),
        ("Keycloak", keycloak(json!(["acme"])), json!({ "azp": "OTHER" })),
        ("Keycloak", keycloak(json!({ "acme": { "id": "42c3e46f" } })), json!({ "typ": "ID" })),
        (
            "Supabase",
            json!({
                "iss": "https://PROJECT.supabase.co/auth/v1", "sub": "7d2f9a10-52c4-4e8b-b1a6-9f0e3c5d7a21",
                "aud": "authenticated", "role": "authenticated", "aal": "aal1", "is_anonymous": false,
                "app_metadata": { "provider": "email", "teams": ["acme"] }, "user_metadata": { "teams": ["other"] },
            }),
            json!({ "is_anonymous": true }),
        ),
    ]
}

#[test]
fn each_providers_tokens_work_with_the_lines_in_the_manual() {
    let (world, signer) = (World::new(), Signer::new("key"));
    let provider = Provider::start(json!({ "keys": [signer.public] }));
    world.sql(
        "CREATE TABLE projects (id int PRIMARY KEY, team text, name text);
         INSERT INTO projects VALUES (1, 'acme', 'ours'), (2, 'other', 'theirs')",
    );
    for (name, mut claims, foreign) in tokens() {
        let (_, section) =
            include_str!("../../../docs/users.md").split_once(&format!("### {name}\n")).unwrap();
        let lines = section.split("```").nth(1).unwrap().trim_start_matches("toml");
        let levee = Levee::start(world.config().with(lines).set("auth.jwks_url", &provider.url));
        let read =
            |claims: &Value| levee.send(Request::get("/projects?ids=1,2").bearer(&signer.sign(claims)));

        claims["exp"] = json!(get_current_timestamp() + 60);
        assert_eq!(read(&claims).is(200).body, r#"[{"name":"ours"},null]"#, "{name}");
        claims.as_object_mut().unwrap().extend(foreign.as_object().unwrap().clone());
        assert!(matches!(read(&claims).status, 401 | 403), "{name}");
    }
}
