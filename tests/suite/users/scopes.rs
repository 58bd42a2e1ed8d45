//! What a signed-in user reads: their own rows, their teams' rows, and nothing else.

use crate::harness::*;
use crate::users::access::{SECRET, claims, guarded, sign, user};

/// Users 1 and 2 are in organisation 1, user 3 is in 2 and 3, and user 4 has left 1. Each has three projects.
pub const TEAMS: &str = "
    CREATE TABLE orgs (id int PRIMARY KEY, name text);
    CREATE TABLE memberships (user_id bigint, org_id int, active bool DEFAULT true);
    CREATE TABLE projects (id int PRIMARY KEY, org_id int REFERENCES orgs, product_id bigint REFERENCES products, name text);
    INSERT INTO orgs SELECT n, 'org ' || n FROM generate_series(1, 3) n;
    INSERT INTO memberships VALUES (1, 1, true), (1, 1, true), (2, 1, true), (3, 2, true), (3, 3, true), (4, 1, false);
    INSERT INTO projects SELECT n, 1 + (n - 1) / 3, 1, 'project ' || n FROM generate_series(1, 9) n;
";
pub const BY_MEMBER: &str = "
    resources.products.embed = ['projects']
    resources.products.cache_control = 'public, max-age=1'
    [resources.orgs]
    columns = ['id', 'name']
    read = 'owner'
    owner = 'id'
    member = { table = 'memberships', user = 'user_id', group = 'org_id', where = 'active' }
    [resources.projects]
    columns = ['id', 'org_id', 'name']
    read = 'owner'
    owner = 'org_id'
    member = { table = 'memberships', user = 'user_id', group = 'org_id', where = 'active' }
    filter = ['org_id', 'name']
    count = true
    embed = ['orgs']
";

fn teams() -> World {
    let world = World::new();
    world.sql(TEAMS);
    world
}

fn get(levee: &Levee, id: u64, path: &str) -> Reply {
    levee.send(Request::get(path).bearer(&user(id)))
}

fn ids(rows: &Value) -> Vec<u64> {
    rows.as_array().unwrap().iter().filter_map(|row| row["id"].as_u64()).collect()
}

#[test]
fn a_member_reads_counts_and_embeds_only_their_teams_rows() {
    let world = teams();
    let levee = Levee::start(guarded(&world, BY_MEMBER));
    let all = "/projects?ids=1,2,3,4,5,6,7,8,9";
    // The service's entries must not answer a user.
    for path in ["/projects", all, "/products/1?select=projects(id)"] {
        levee.send(Request::get(path).authorised()).is(200);
    }
    for (id, own) in [(1, vec![1, 2, 3]), (3, vec![4, 5, 6, 7, 8, 9]), (4, vec![]), (5, vec![])] {
        for path in ["/projects", all, &format!("{all}&select=id"), "/projects?or=(org_id.gt.0,name.like.*)"]
        {
            assert_eq!(ids(&get(&levee, id, path).is(200).json()), own, "{path} for {id}");
        }
        let counted = Request::get("/projects?limit=0").bearer(&user(id)).header("Prefer", "count=exact");
        assert_eq!(levee.send(counted).header("content-range"), Some(&*format!("*/{}", own.len())));
        let product = get(&levee, id, "/products/1?select=projects(id)");
        assert_eq!(
            (ids(&product.json()["projects"]), product.header("cache-control")),
            (own.clone(), Some("private, no-cache"))
        );
        for path in ["/projects/1", "/projects/1?select=name,orgs(name)", "/orgs/1"] {
            assert_eq!(
                get(&levee, id, path).status,
                if own.contains(&1) { 200 } else { 404 },
                "{path} for {id}"
            );
        }
    }
    assert_eq!(get(&levee, 1, "/projects?org_id=eq.2").body, "[]");
    // A stranger learns nothing of a private resource through a public one, not even from an error.
    for select in ["projects(id)", "projects(nothing)"] {
        levee.get(format!("/products/1?select={select}")).problem(401);
    }
    assert!(!levee.get("/products/1?select=nothing(id)").is(400).body.contains("projects"));
    levee.send(Request::get("/orgs.member").authorised()).problem(404);
}

#[test]
fn members_of_one_team_share_its_lists_and_a_hit_asks_postgres_nothing() {
    let world = teams();
    let levee = Levee::start(guarded(&world, BY_MEMBER));
    assert_eq!([1, 2].map(|id| get(&levee, id, "/projects").source()), [Source::Postgres, Source::Local]);
    // One list, and the groups of each of the two.
    assert_eq!(world.calls("/* levee query */"), 3);

    world.sql("INSERT INTO projects VALUES (10, 2, 1, 'new'); INSERT INTO memberships VALUES (3, 1)");
    let strict = Request::get("/projects").bearer(&user(1)).strict();
    assert_eq!((levee.send(strict).source(), world.calls("/* levee query */")), (Source::Local, 3));
}

#[test]
fn removing_a_member_ends_their_access_with_no_new_token() {
    let world = World::with_redis();
    world.sql(TEAMS);
    let gateways = [0, 1].map(|_| Levee::start(guarded(&world, BY_MEMBER)));
    let token = user(2);
    let sees = |levee: &Levee, request: Request| levee.send(request.bearer(&token)).status == 200;
    for (change, is_member) in [
        ("UPDATE memberships SET active = false WHERE user_id = 2", false),
        ("UPDATE memberships SET user_id = 2 WHERE user_id = 1", true),
        ("UPDATE memberships SET org_id = 2", false),
        ("INSERT INTO memberships VALUES (2, 1)", true),
        ("DELETE FROM memberships WHERE org_id = 1", false),
        ("INSERT INTO memberships VALUES (2, 1)", true),
        ("TRUNCATE memberships", false),
    ] {
        gateways.iter().for_each(|levee| assert_eq!(sees(levee, Request::get("/projects/1")), !is_member));
        world.sql(change);
        assert_eq!(sees(&gateways[0], Request::get("/projects/1").strict()), is_member, "{change}");
        gateways[1]
            .shows(Request::get("/projects/1").bearer(&token), |reply| (reply.status == 200) == is_member);
    }
}

#[test]
fn with_postgres_cut_off_no_row_is_served_on_a_membership() {
    let world = teams();
    let relay = Relay::to(world.postgres.port());
    let config = guarded(&world, BY_MEMBER).with("feed.max_lag = '1s'\ndatabase.timeout = '1s'");
    let levee = Levee::start(config.set("database.url", world.postgres.url_at(relay.port())));
    let paths =
        ["/projects/1", "/projects", "/projects?ids=1", "/orgs/me", "/products/1?select=projects(id)"];
    eventually("all are served", || paths.iter().all(|path| get(&levee, 1, path).status == 200));

    relay.refuse(ALL);
    levee.refuses(Request::get(paths[0]).bearer(&user(1)));
    levee.await_degraded("feed", true);
    for path in paths {
        assert!(!get(&levee, 1, path).is(503).body.contains("project 1"));
    }
    assert_eq!(levee.send(Request::get("/projects/1").authorised()).stale(), Some("unverified"));
    relay.restore();
    eventually("it is served again", || get(&levee, 1, "/projects").status == 200);
}

#[test]
fn a_claim_may_be_nested_or_a_list_and_is_compared_as_text() {
    let world = teams();
    let config = guarded(&world, BY_MEMBER).without("resources.projects.member");
    let levee = Levee::start(config.set("resources.projects.claim", "app.orgs"));
    for (orgs, own) in [
        (json!(1), vec![1, 2, 3]),
        (json!("1"), vec![1, 2, 3]),
        (json!([3, "1", "junk", null, "a\u{0}"]), vec![1, 2, 3, 7, 8, 9]),
        (json!(["01", "+1", "1 ", 1.5, "99999999999", true, [1]]), vec![]),
        (json!({ "1": true }), vec![]),
        (Value::Null, vec![]),
    ] {
        let token = sign(&claims(json!("1"), json!({ "app": { "orgs": orgs } })), SECRET);
        for path in ["/projects", "/projects?ids=1,2,3,4,5,6,7,8,9"] {
            assert_eq!(ids(&levee.send(Request::get(path).bearer(&token)).is(200).json()), own, "{orgs}");
        }
    }
}

#[test]
fn an_owner_that_is_blind_to_case_or_padded_is_still_compared_exactly() {
    let world = World::new();
    world.sql("CREATE EXTENSION citext");
    for (table, kind, stored, other) in
        [("a", "citext", "Ann", "ann"), ("b", "char(5)", "Ann", "Ann "), ("c", "numeric", "7.0", "7")]
    {
        world.sql(&format!("CREATE TABLE {table} (id int PRIMARY KEY, who {kind}); INSERT INTO {table} VALUES (1, '{stored}')"));
        let section =
            format!("[resources.{table}]\ncolumns = ['id']\nread = 'owner'\nowner = 'who'\nsort = ['id']");
        let levee = Levee::start(guarded(&world, &section));
        let seen = |subject: &str| {
            let token = sign(&claims(json!(subject), json!({})), SECRET);
            ids(&levee.send(Request::get(&format!("/{table}")).bearer(&token).strict()).json()).len()
        };
        assert_eq!([seen(stored), seen(other)], [1, 0], "{kind}");
        world.sql(&format!("INSERT INTO {table} VALUES (2, '{stored}')"));
        assert_eq!(seen(stored), 2, "{kind}");
    }
}

#[test]
fn me_is_each_readers_own_row() {
    let world = teams();
    let levee = Levee::start(guarded(&world, BY_MEMBER));
    for path in ["/users/me", "/users/me?select=name"] {
        let replies = [1, 2].map(|id| get(&levee, id, path));
        assert_eq!(replies.each_ref().map(Reply::name), ["user 1", "user 2"]);
        assert_eq!(replies[0].header("cache-control"), Some("private, no-cache"));
    }
    assert_eq!(get(&levee, 2, "/orgs/me").name(), "org 1");
    assert_eq!([3, 4].map(|id| get(&levee, id, "/orgs/me").status), [400, 404]);
    let foreign = sign(&claims(json!("auth0|1"), json!({})), SECRET);
    assert_eq!(levee.send(Request::get("/users/me").bearer(&foreign)).problem(404), "not_found");
    levee.get("/users/me").problem(401);
    levee.send(Request::get("/users/me").authorised()).problem(400);
    assert_eq!(get(&levee, 1, "/projects/me").problem(400), "invalid_id");
}

#[test]
fn a_user_in_too_many_groups_is_refused_and_not_given_some() {
    let world = teams();
    world.sql("INSERT INTO memberships SELECT 7, n FROM generate_series(1, 5000) n");
    let levee = Levee::start(guarded(&world, BY_MEMBER));
    assert_eq!(ids(&get(&levee, 7, "/projects").json()).len(), 9);
    world.sql("INSERT INTO memberships VALUES (7, 5001)");
    assert!(
        levee.send(Request::get("/projects").bearer(&user(7)).strict()).is(403).body.contains("5000 groups")
    );
}

#[test]
fn check_refuses_a_rule_that_can_never_match() {
    let world = teams();
    world.sql("ALTER TABLE projects ADD teams int[], ADD is_open bool, ADD team uuid");
    let config = guarded(&world, BY_MEMBER);
    config.run(&["check"]).succeeds();
    let member = |rule: &str| format!("resources.projects.member = {{ table = 'memberships', {rule} }}");
    for (change, words) in [
        ("resources.projects.owner = 'teams'".to_owned(), &["integer[]", "no claim can equal"][..]),
        ("resources.projects.owner = 'is_open'".into(), &["boolean", "no claim can equal"]),
        ("resources.projects.owner = 'team'".into(), &["memberships.org_id is integer", "can never equal"]),
        (member("user = 'person', group = 'org_id'"), &["projects.member", "no column \"person\""]),
        (member("user = 'user_id', group = 'org_id', where = 'org_id IN (SELECT 1)'"), &["subquery"]),
        ("resources.products.owner = 'id'".into(), &["guard nothing"]),
        ("resources.products.claim = 'org'".into(), &["name that column with owner"]),
    ] {
        config.clone().with(&change).run(&["check"]).fails_with(words);
    }
}

#[test]
fn a_miss_tells_a_user_nothing_of_what_others_write() {
    let world = teams();
    let levee = Levee::start(guarded(&world, BY_MEMBER));
    let strict = |path: &str| levee.send(Request::get(path).bearer(&user(1)).strict());
    let probes = ["/projects?name=eq.secret", "/projects?org_id=eq.2"];
    probes.iter().for_each(|path| drop(strict(path)));
    world.sql("INSERT INTO projects VALUES (10, 2, 1, 'secret')");
    assert_eq!(probes.map(|path| strict(path).source()), [Source::Local; 2]);
    for path in ["/projects/10?select=id", "/products/1?select=projects(id)", "/projects?select=orgs(id)"] {
        assert_eq!(strict(path).header("cache-status"), None, "{path}");
    }
    let explained = levee.admin(Request::get("/explain/projects").bearer(&user(1))).is(200).json();
    assert_eq!([&explained["last_drop"], &explained["plan"]], [&Value::Null; 2]);
}
