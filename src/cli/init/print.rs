//! The text that `levee init` prints. It has only comments and `[resources.NAME]` sections, so that it can
//! follow any other configuration.

use std::collections::BTreeSet;

use super::access::{ReadMode, Readers};
use super::draft::Draft;
use super::lists::{self, EmbedCandidate};
use super::text::{columns, comment, list};
use crate::config::Config;
use crate::postgres::Fault;

pub const HEAD: &str = "\
# Written by `levee init`. Only the columns that are listed are ever served, so check each list.
# The database's URL comes from DATABASE_URL, so that no password is kept here.
# Redis is optional. Set REDIS_URL for several gateways to share what they load.
# Uncomment `filter` and `sort` to serve lists, and `embed` to serve related rows in one reply.
";

/// What the user has to do before `levee check` passes. `config` is what the drafts will be added to.
pub fn steps(drafts: &[Draft], read: Option<ReadMode>, config: &Config) -> Vec<String> {
    let mut steps = Vec::new();
    if read.is_none() && !drafts.is_empty() {
        steps.push(
            "Uncomment `read` in each resource, and choose who may read: \"public\" (anyone), \"service\" (a token), \
             \"user\" (a JWT) or \"owner\". `levee init --read MODE` chooses for all."
                .to_owned(),
        );
    }
    let modes: Vec<_> =
        drafts.iter().map(|draft| Readers::of(draft, read.unwrap_or(ReadMode::Public)).mode).collect();
    let auth = &config.auth;
    if modes.contains(&ReadMode::Service) && auth.token.is_empty() && auth.read_token.is_empty() {
        steps.push("Set LEVEE_AUTH__READ_TOKEN to a long random text, for read = \"service\".".into());
    }
    if (modes.contains(&ReadMode::User) || modes.contains(&ReadMode::Owner)) && !config.takes_jwts() {
        steps.push(
            "In [auth], set jwks_url or jwt_secret, with issuer and audience, so that users' JWTs are accepted."
                .into(),
        );
    }
    let obstacles = || drafts.iter().flat_map(|draft| &draft.obstacles);
    let bound_roles = obstacles().filter_map(|fault| match fault {
        Fault::RowSecurity { role, .. } => Some(role),
        _ => None,
    });
    for role in bound_roles.collect::<BTreeSet<_>>() {
        steps.push(format!(
            "Row security must not apply to {role}, as rows are cached for all. {}",
            Fault::row_security_fix(role)
        ));
    }
    if obstacles().any(|fault| matches!(fault, Fault::Lacks(_))) || drafts.iter().any(|draft| draft.needs_dba)
    {
        steps.push(
            "Levee's role lacks rights. Have a DBA run the SQL that `levee migrate --print` gives.".into(),
        );
    }
    steps
}

/// `own` is the draft as one of `all`.
pub fn section(
    draft: &Draft,
    own: &EmbedCandidate,
    all: &[EmbedCandidate],
    read: Option<ReadMode>,
) -> String {
    let id = match &draft.key.columns[..] {
        [_] => "id".into(),
        several => several.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join("}/{"),
    };
    let name = own.name;
    let mut text = format!("\n[resources.{name}]   {}", comment(&format!("serves /{name}/{{{id}}}")));
    text += &draft.source_settings();
    for warning in warnings(draft) {
        text += &comment(&warning);
    }
    text += &Readers::of(draft, read.unwrap_or(ReadMode::Public)).settings(draft, read.is_some());

    let wide: Vec<_> =
        draft.served.iter().filter(|column| ["int8", "numeric"].contains(&column.base.as_str())).collect();
    if !wide.is_empty() {
        text += &format!("# as_string = {}   # if JavaScript would round them\n", columns(wide));
    }
    for (setting, proposed) in [("filter", lists::filter(draft)), ("sort", lists::sort(draft))] {
        if !proposed.is_empty() {
            text += &format!("# {setting} = {}\n", columns(proposed));
        }
    }
    let embed: Vec<_> = lists::embed(own, all).into_iter().map(str::to_owned).collect();
    if !embed.is_empty() {
        text += &format!("# embed = {}\n", list(&embed));
    }
    text
}

fn warnings(draft: &Draft) -> Vec<String> {
    let (key, mut warnings) = (&draft.key.columns, Vec::new());
    if !draft.secret.is_empty() {
        warnings.push(format!(
            "Left out, as they look secret: {}",
            columns(&draft.secret).trim_matches(['[', ']'])
        ));
    }
    if key.iter().any(|column| !draft.serves(&column.name)) {
        warnings.push("The key looks secret too, and it would stand in URLs and in Redis.".into());
    }
    if draft.key.is_guess {
        warnings.push("The key is a guess. If two rows have the same id, a read of it gets a 503.".into());
    } else if key.iter().any(|column| column.is_nullable) {
        warnings.push("A row whose key is NULL is not served.".into());
    }
    warnings.extend(
        draft.unwatched.iter().map(|cause| format!("It is cached for feed.max_lag only, as {cause}.")),
    );
    if draft.obstacles.contains(&Fault::Locked) {
        warnings.push("Its table was locked, so these settings have not been tried.".into());
    }
    warnings
}
