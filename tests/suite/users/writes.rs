//! What a signed-in user writes: their own rows and their teams' rows, and nothing that tells of another's.

use crate::harness::*;
use crate::users::access::{SECRET, claims, guarded, sign, user};

/// Users 1 and 2 are in organisation 1, user 3 is in 2 and 3, and user 4 has left 1. Each organisation has the
/// project and the task with its own id. Reviews 1 and 2 are by those users.
const TEAMS: &str = "
    CREATE TABLE memberships (user_id bigint, org_id int, active bool DEFAULT true, PRIMARY KEY (user_id, org_id));
    CREATE TABLE projects (id serial PRIMARY KEY, org_id int NOT NULL, name text, is_archived bool DEFAULT false);
    CREATE TABLE tasks (id serial PRIMARY KEY, org_id int NOT NULL, project_id int REFERENCES projects,
        parent_id int REFERENCES tasks, name text, labels jsonb DEFAULT '{}', cost int DEFAULT 5, secret text);
    CREATE DOMAIN mood AS text CHECK (VALUE IN ('glad', 'sad'));
    CREATE TABLE reviews (id serial PRIMARY KEY, user_id bigint NOT NULL REFERENCES users,
        product_id bigint REFERENCES products, stars smallint NOT NULL CHECK (stars BETWEEN 1 AND 5), mood mood,
        title text, UNIQUE (user_id, product_id));
    CREATE UNIQUE INDEX ON reviews (lower(title));
    INSERT INTO memberships VALUES (1, 1, true), (2, 1, true), (3, 2, true), (3, 3, true), (4, 1, false);
    INSERT INTO projects (org_id, name) SELECT n, 'project ' || n FROM generate_series(1, 3) n;
    INSERT INTO tasks (org_id, project_id, name) SELECT n, n, 'task ' || n FROM generate_series(1, 3) n;
    INSERT INTO reviews (user_id, product_id, stars, title) VALUES (1, 1, 4, 'Fine'), (2, 1, 2, 'Poor');
";
const SETTINGS: &str = "
    resources.users.user_methods = ['PATCH', 'DELETE']
    resources.users.user_writable = ['name']
    [resources.projects]
    columns = ['id', 'org_id', 'name']
    read = 'owner'
    owner = 'org_id'
    member = { table = 'memberships', user = 'user_id', group = 'org_id', where = 'active' }
    where = 'NOT is_archived'
    [resources.tasks]
    columns = ['id', 'org_id', 'project_id', 'name', 'labels', 'cost']
    read = 'owner'
    owner = 'org_id'
    member = { table = 'memberships', user = 'user_id', group = 'org_id', where = 'active' }
    sort = ['name']
    user_methods = ['POST', 'PATCH', 'DELETE']
    user_writable = ['project_id', 'parent_id', 'name', 'labels']
    [resources.reviews]
    columns = ['id', 'user_id', 'product_id', 'stars', 'title']
    read = 'public'
    owner = 'user_id'
    user_methods = ['POST', 'PATCH', 'DELETE']
    user_writable = ['product_id', 'stars', 'mood', 'title']
";
const MOVABLE: &str = "resources.tasks.user_writable = ['org_id', 'project_id', 'name']";

pub fn teams() -> World {
    let world = World::new();
    world.sql(TEAMS);
    world
}

pub fn config(world: &World, more: &str) -> Config {
    guarded(world, SETTINGS).with(more)
}

/// `line` is a method and a path.
fn request(id: u64, line: &str, body: Value) -> Request {
    let (method, path) = line.split_once(' ').unwrap();
    Request::new(method, path).bearer(&user(id)).json(body)
}

fn send(levee: &Levee, id: u64, line: &str, body: Value) -> Reply {
    levee.send(request(id, line, body))
}

/// The fields that a problem with this status names.
#[track_caller]
fn fields(reply: &Reply, status: u16) -> Vec<String> {
    reply.problem(status);
    let errors = reply.json()["errors"].as_array().cloned().unwrap_or_default();
    assert!(errors.iter().all(|error| error["detail"].is_string()), "{reply:?}");
    errors.iter().map(|error| error["field"].as_str().unwrap().into()).collect()
}

/// Runs `body` before or after each row of `tasks` that is inserted or updated.
fn trigger(world: &World, when: &str, body: &str) {
    world.sql(&format!(
        "CREATE OR REPLACE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         SET client_min_messages = warning; DROP TRIGGER IF EXISTS act ON tasks;
         CREATE TRIGGER act {when} INSERT OR UPDATE OF name ON tasks FOR EACH ROW EXECUTE FUNCTION act()"
    ));
}

fn tasks(world: &World) -> String {
    world.sql("TABLE tasks ORDER BY id")
}

pub fn assert_members_write_only_their_rows(world: &World, levee: &Levee) {
    let before = tasks(world);
    let list = |id| levee.send(Request::get("/tasks").bearer(&user(id))).is(200).body;
    assert!(!list(2).contains("new"));
    let created = send(levee, 1, "POST /tasks", json!({ "name": "new", "project_id": 1 })).is(201);
    assert_eq!(created.json()["org_id"], 1);
    assert!(list(2).contains("new") && !list(3).contains("new"));

    let path = created.header("location").unwrap();
    for stranger in [3, 4, 5] {
        send(levee, stranger, &format!("PATCH {path}"), json!({ "name": "theirs" })).problem(404);
        send(levee, stranger, &format!("DELETE {path}"), json!({})).problem(404);
    }
    assert_eq!(send(levee, 2, &format!("PATCH {path}"), json!({ "name": "ours" })).name(), "ours");
    send(levee, 2, &format!("DELETE {path}"), json!({})).is(204);
    assert_eq!(tasks(world), before);
}

#[test]
fn members_create_change_and_delete_only_their_teams_rows() {
    let world = teams();
    assert_members_write_only_their_rows(&world, &Levee::start(config(&world, "")));
}

#[test]
fn users_and_the_service_each_have_their_own_methods_and_columns() {
    let world = teams();
    let service =
        "[resources.tasks]\nmethods = ['GET', 'PUT', 'PATCH']\nwritable = ['cost']\ncounters = ['cost']";
    let levee = Levee::start(config(&world, service).with("auth.require_claims = { role = 'member' }"));
    let member = sign(&claims(json!("1"), json!({ "role": "member" })), SECRET);
    let as_member =
        |method, path, body: Value| levee.send(Request::new(method, path).bearer(&member).json(body));

    send(&levee, 1, "PATCH /tasks/1", json!({ "name": "x" })).problem(403);
    send(&levee, 1, "POST /reviews", json!({ "stars": 1 })).problem(403);
    levee.send(Request::new("POST", "/reviews").json(json!({ "stars": 1 }))).problem(401);
    levee.send(Request::new("DELETE", "/reviews/1").bearer("read-only")).problem(403);
    as_member("PUT", "/tasks/1", json!({})).problem(403);
    as_member("POST", "/tasks/1/cost/increment", json!({})).problem(403);
    for (column, value) in [("cost", json!(1)), ("secret", json!(null)), ("org_id", json!(2))] {
        assert_eq!(fields(&as_member("PATCH", "/tasks/1", json!({ column: value })), 422), [column]);
    }
    let mut row = as_member("PATCH", "/tasks/1", json!({})).is(200).json();
    row["name"] = json!("sent back");
    assert_eq!(as_member("PATCH", "/tasks/1", row.clone()).json(), row);

    levee.write("DELETE", "/tasks/2", json!({})).problem(403);
    assert_eq!(fields(&levee.write("PATCH", "/tasks/2", json!({ "name": "x" })), 422), ["name"]);
    levee.write("PATCH", "/tasks/2", json!({ "cost": 1 })).is(200);
    assert_eq!(
        levee.write("PUT", "/reviews/1", json!({})).is(405).header("allow"),
        Some("GET, PATCH, DELETE, HEAD")
    );
}

#[test]
fn anothers_row_is_answered_just_like_none_even_while_it_is_locked() {
    let world = teams();
    let levee = Levee::start(config(&world, ""));
    let etag = levee.send(Request::get("/tasks/2").authorised()).etag().to_owned();
    let mut session = world.session();
    session.run("BEGIN; SELECT FROM tasks WHERE id = 2 FOR UPDATE");
    let merge = "application/merge-patch+json";
    for (method, body, (header, value)) in [
        ("PATCH", json!({}), ("If-Match", &*etag)),
        ("PATCH", json!({}), ("If-Match", "\"other\"")),
        ("PATCH", json!({}), ("If-None-Match", "*")),
        ("PATCH", json!({ "labels": { "a": null } }), ("Content-Type", merge)),
        ("PATCH", json!({ "cost": 5, "org_id": 2 }), ("Idempotency-Key", "k")),
        ("PATCH", json!({ "cost": 6 }), ("Accept", "*/*")),
        ("PATCH", json!({ "project_id": 99, "name": "\0" }), ("Accept", "*/*")),
        ("DELETE", json!({}), ("If-Match", "*")),
        ("DELETE", json!({}), ("If-Match", "\"other\"")),
    ] {
        let [anothers, none] = ["/tasks/2", "/tasks/99"].map(|path| {
            let request = Request::new(method, path).bearer(&user(1)).header(header, value);
            let request = if value == merge { request.body(body.to_string()) } else { request.json(&body) };
            levee.send(request).is(404).body
        });
        assert_eq!(anothers, none);
    }
    let own = request(1, "PATCH /tasks/1", json!({})).header("If-Match", &etag);
    levee.send(own).problem(412);
}

#[test]
fn a_new_row_gets_the_users_only_owner_or_must_name_one_of_theirs() {
    let world = teams();
    let levee = Levee::start(config(&world, MOVABLE));
    assert_eq!(fields(&send(&levee, 3, "POST /tasks", json!({})), 422), ["org_id"]);
    assert_eq!(send(&levee, 3, "POST /tasks", json!({ "org_id": "03" })).is(201).json()["org_id"], 3);
    let before = tasks(&world);
    for (id, body) in [
        (3, json!({ "org_id": 1 })),
        (3, json!({ "org_id": null })),
        (4, json!({})),
        (4, json!({ "org_id": 1 })),
    ] {
        assert_eq!(fields(&send(&levee, id, "POST /tasks", body), 403), ["org_id"]);
    }
    assert_eq!(fields(&send(&levee, 3, "PATCH /tasks/2", json!({ "org_id": 1 })), 403), ["org_id"]);
    assert_eq!(tasks(&world), before);
    send(&levee, 3, "PATCH /tasks/2", json!({ "org_id": 3 })).is(200);
    // User 2 has reviewed this product, and a 409 would say so.
    send(&levee, 1, "POST /reviews", json!({ "user_id": 2, "product_id": 1, "stars": 1 })).problem(403);
}

#[test]
fn owners_are_compared_as_text_and_may_come_from_a_claim() {
    let world = teams();
    let by_claim = config(&world, "resources.reviews.claim = 'app.authors'");
    let levee = Levee::start(by_claim);
    let status = |subject: &str, authors: Value, method, path| {
        let token = sign(&claims(json!(subject), json!({ "app": { "authors": authors } })), SECRET);
        let body = if path == "/reviews" { json!({ "stars": 3 }) } else { json!({}) };
        levee.send(Request::new(method, path).bearer(&token).json(body)).status
    };
    for stranger in ["01", "+1", "1 ", "one", "1\0", ""] {
        assert_eq!(status(stranger, json!([]), "PATCH", "/tasks/1"), 404, "{stranger:?}");
        assert_eq!(status(stranger, json!([]), "PATCH", "/users/1"), 404, "{stranger:?}");
        assert_eq!(status("1", json!([stranger]), "DELETE", "/reviews/1"), 404, "{stranger:?}");
        assert_eq!(status("1", json!([stranger]), "POST", "/reviews"), 403, "{stranger:?}");
    }
    assert_eq!(status("1", json!(["one", 9]), "POST", "/reviews"), 201);
    assert_eq!(status("1", json!([2, 9]), "DELETE", "/reviews/2"), 204);
    assert_eq!(world.sql("SELECT user_id FROM reviews ORDER BY id"), "1\n9");
}

#[test]
fn me_names_the_users_own_row() {
    let world = teams();
    let levee = Levee::start(config(&world, ""));
    assert_eq!(
        send(&levee, 7, "PATCH /users/me", json!({ "id": 7, "name": "Seven" })).is(200).json()["id"],
        7
    );
    send(&levee, 8, "DELETE /users/me", json!({})).is(204);
    send(&levee, 8, "PATCH /users/me", json!({})).problem(404);
    send(&levee, 1, "PATCH /tasks/me", json!({})).problem(400);
    assert_eq!(world.sql("SELECT name FROM users WHERE id IN (7, 8)"), "Seven");
}

pub fn assert_a_right_ends_while_a_write_waits(world: &World, levee: &Levee) {
    let (row, withdrawal) =
        ("SELECT FROM tasks WHERE id = 1", "UPDATE memberships SET active = false WHERE user_id = 1");
    for (line, lock, change, status) in [
        ("PATCH /tasks/1", format!("{row} FOR UPDATE"), withdrawal, 404),
        ("DELETE /tasks/1", format!("{row} FOR KEY SHARE"), withdrawal, 404),
        ("PATCH /tasks/1", format!("{row} FOR UPDATE"), "UPDATE tasks SET org_id = 2 WHERE id = 1", 404),
        ("POST /tasks", "LOCK tasks IN SHARE MODE".into(), withdrawal, 403),
    ] {
        let (before, mut session) = (tasks(world), world.session());
        session.run(&format!("BEGIN; {lock}"));
        let mut waiting = levee.begin(request(1, line, json!({ "name": "late" })));
        world.await_lock_wait(WRITE);
        session.run(&format!("{change}; COMMIT"));
        waiting.reply().problem(status);
        world.sql("UPDATE memberships SET active = true WHERE user_id = 1; UPDATE tasks SET org_id = 1 WHERE id = 1");
        assert_eq!(tasks(world), before, "{line}");
    }
}

#[test]
fn a_right_that_is_withdrawn_while_a_write_waits_for_its_lock_ends_that_write() {
    let world = teams();
    assert_a_right_ends_while_a_write_waits(&world, &Levee::start(config(&world, "")));
}

#[test]
fn a_write_is_undone_if_a_trigger_gives_its_row_to_another_owner() {
    let world = teams();
    let levee = Levee::start(config(&world, "resources.tasks.where = 'cost > 0'"));
    let before = tasks(&world);
    for (when, body) in [
        ("BEFORE", "NEW.org_id := 2"),
        ("AFTER", "UPDATE tasks SET org_id = 2 WHERE id = NEW.id"),
        ("AFTER", "UPDATE tasks SET org_id = 2, cost = 0 WHERE id = NEW.id"),
    ] {
        trigger(&world, when, body);
        for line in ["POST /tasks", "PATCH /tasks/1"] {
            send(&levee, 1, line, json!({ "name": "x" })).problem(403);
        }
    }
    assert_eq!(tasks(&world), before);
}

#[test]
fn a_reply_shows_no_row_that_the_user_may_not_read() {
    let world = teams();
    let hiding = "resources.tasks.where = \"name <> 'hidden'\"\nresources.reviews.read = 'service'
        resources.tasks.user_writable = ['id', 'name']";
    let levee = Levee::start(config(&world, hiding));
    for line in ["POST /tasks", "PATCH /tasks/1"] {
        send(&levee, 1, line, json!({ "name": "hidden" })).is(204);
    }
    assert_eq!(world.number("SELECT count(*) FROM tasks WHERE name = 'hidden'"), 2);
    trigger(&world, "BEFORE", "RETURN NULL");
    send(&levee, 1, "POST /tasks", json!({ "id": 2 })).problem(403);

    for line in ["POST /reviews", "PATCH /reviews/1"] {
        send(&levee, 1, line, json!({ "stars": 5 })).is(204);
    }
    assert_eq!(world.number("SELECT count(*) FROM reviews WHERE stars = 5"), 2);
    let etag = levee.send(Request::get("/reviews/1").authorised()).etag().to_owned();
    levee.send(request(1, "PATCH /reviews/1", json!({})).header("If-Match", &etag)).problem(412);
    send(&levee, 1, "PATCH /reviews/1", json!({ "user_id": 1 })).problem(422);
}

#[test]
fn a_foreign_key_must_name_a_row_that_the_user_may_read() {
    let world = teams();
    world.sql("INSERT INTO projects (org_id, is_archived) VALUES (1, true)");
    let levee = Levee::start(config(&world, ""));
    // It would tell a row that is hidden from one that is missing, if it ran.
    trigger(&world, "BEFORE", "PERFORM 1 / count(*) FROM projects WHERE id = coalesce(NEW.project_id, 1)");
    for line in ["POST /tasks", "PATCH /tasks/1"] {
        for (column, hidden) in [("project_id", 2), ("project_id", 4), ("parent_id", 2)] {
            let [hidden, missing] =
                [hidden, 99].map(|id| send(&levee, 1, line, json!({ column: id, "name": "x" })));
            assert_eq!(fields(&hidden, 409), [column]);
            assert_eq!(hidden.body, missing.body);
        }
    }
    send(&levee, 1, "POST /tasks", json!({ "project_id": 1, "parent_id": 1 })).is(201);
    send(&levee, 1, "POST /tasks", json!({ "project_id": null })).is(201);
    world.sql("UPDATE tasks SET project_id = 4 WHERE id = 1");
    send(&levee, 1, "PATCH /tasks/1", json!({ "project_id": 4, "name": "the key is as it was" })).is(200);

    let names_project_2 = || send(&levee, 1, "POST /tasks", json!({ "project_id": 2 })).status;
    let second = "[resources.all]\ntable = 'public.projects'\ncolumns = ['name']\nread = 'user'";
    for (settings, status) in [
        (config(&world, second), 201),
        (config(&world, second).set("resources.all.read", "service"), 409),
        (config(&world, "").without("resources.projects"), 201),
        (config(&world, ""), 409),
    ] {
        levee.reload(&settings);
        assert_eq!(names_project_2(), status);
    }
    world.sql("ALTER TABLE projects RENAME name TO title");
    eventually("projects is refused", || names_project_2() == 503);
}

#[test]
fn a_composite_foreign_key_to_a_partitioned_table_is_checked_whole() {
    let world = teams();
    world.sql(
        "CREATE TABLE boards (year int, id int, is_open bool, PRIMARY KEY (year, id)) PARTITION BY LIST (year);
         CREATE TABLE boards_1 PARTITION OF boards FOR VALUES IN (1);
         CREATE TABLE boards_2 PARTITION OF boards FOR VALUES IN (2);
         INSERT INTO boards VALUES (1, 1, true), (1, 2, false), (2, 1, false), (2, 2, true);
         ALTER TABLE tasks ADD year int DEFAULT 1, ADD board int, ADD FOREIGN KEY (year, board) REFERENCES boards",
    );
    let boards = "resources.tasks.user_writable = ['year', 'board']
        [resources.boards]\nkey = ['year', 'id']\ncolumns = ['id']\nread = 'public'\nwhere = 'is_open'";
    let levee = Levee::start(config(&world, boards));
    for line in ["POST /tasks", "PATCH /tasks/1"] {
        let [hidden, missing] = [2, 99].map(|board| send(&levee, 1, line, json!({ "board": board })));
        assert_eq!((fields(&hidden, 409), &hidden.body), (vec!["board".into()], &missing.body));
        assert!(send(&levee, 1, line, json!({ "board": 1 })).status < 300);
    }
    assert_eq!(fields(&send(&levee, 1, "PATCH /tasks/1", json!({ "year": 2 })), 409), ["year"]);
    send(&levee, 1, "POST /tasks", json!({ "year": 2, "board": 2 })).is(201);
}

#[test]
fn a_foreign_key_that_one_partition_has_is_checked_for_the_rows_in_it() {
    let world = teams();
    world.sql(
        "CREATE TABLE stars (id serial, user_id bigint, kind text, item int, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
         CREATE TABLE project_stars PARTITION OF stars (FOREIGN KEY (item) REFERENCES projects) FOR VALUES IN ('project');
         CREATE TABLE product_stars PARTITION OF stars (FOREIGN KEY (item) REFERENCES products) FOR VALUES IN ('product')",
    );
    let stars = "[resources.stars]\ncolumns = ['id']\nread = 'owner'\nowner = 'user_id'
        user_methods = ['POST', 'PATCH']\nuser_writable = ['kind', 'item']";
    let levee = Levee::start(config(&world, stars));
    let star = |line, kind: &str, item: u64| send(&levee, 1, line, json!({ "kind": kind, "item": item }));
    star("POST /stars", "project", 1).is(201);
    star("POST /stars", "product", 2).is(201);
    for line in ["POST /stars", "PATCH /stars/1", "PATCH /stars/2"] {
        let [hidden, missing] = [2, 99].map(|item| star(line, "project", item));
        assert_eq!((fields(&hidden, 409), &hidden.body), (vec!["item".into()], &missing.body), "{line}");
    }
    send(&levee, 1, "PATCH /stars/2", json!({ "kind": "project" })).problem(409);
}

#[test]
fn a_foreign_key_on_a_generated_column_is_checked_in_the_written_row() {
    let world = teams();
    world.sql(
        "ALTER TABLE tasks ADD origin int GENERATED ALWAYS AS ((labels ->> 'origin')::int) STORED REFERENCES projects",
    );
    let levee = Levee::start(config(&world, ""));
    let name = |line, project: u64| send(&levee, 1, line, json!({ "labels": { "origin": project } }));
    for line in ["POST /tasks", "PATCH /tasks/1"] {
        let [hidden, missing] = [2, 99].map(|project| name(line, project));
        hidden.problem(409);
        assert_eq!(hidden.body, missing.body, "{line}");
        assert!(name(line, 1).status < 300);
    }
}

#[test]
fn an_idempotency_key_is_one_users_and_repeats_a_row_only_while_that_is_theirs() {
    let world = teams();
    let service = "resources.tasks.methods = ['GET', 'POST']\nresources.tasks.writable = ['org_id', 'name']";
    let levee = Levee::start(config(&world, service));
    let post = |token: &str, name: &str| {
        let request = Request::new("POST", "/tasks").bearer(token).header("Idempotency-Key", "k");
        levee.send(request.json(json!({ "org_id": 1, "name": name })))
    };
    let tokens = [user(1), user(2), TOKEN.into()];
    let firsts = tokens.each_ref().map(|token| post(token, "once").is(201).body);
    assert_eq!(tokens.each_ref().map(|token| post(token, "once").is(201).body), firsts);
    assert_eq!(post(&user(1), "other").problem(422), "idempotency_key_reused");
    post(&sign(&claims(json!(null), json!({})), SECRET), "once").problem(400);

    world.sql(
        "UPDATE memberships SET active = false WHERE user_id = 1; UPDATE tasks SET org_id = 2 WHERE id = 5",
    );
    for token in &tokens[..2] {
        post(token, "once").is(204);
    }
    assert_eq!(world.number("SELECT count(*) FROM tasks WHERE name = 'once'"), 3);
}

#[test]
fn a_users_write_is_never_queued() {
    let mut world = World::with_redis_arguments(&["--appendonly", "yes"]);
    world.sql(TEAMS);
    let behind = "[resources.tasks]\nwrite = 'behind'\nmethods = ['GET', 'PATCH']\nwritable = ['name']";
    let levee = Levee::start(config(&world, behind));
    levee.write("PATCH", "/tasks/2", json!({ "name": "queued" })).is(202);
    assert_eq!(send(&levee, 1, "PATCH /tasks/1", json!({ "name": "at once" })).name(), "at once");
    world.redis = None;
    send(&levee, 1, "DELETE /tasks/1", json!({})).is(204);
}

#[test]
fn an_error_names_its_field_and_tells_a_user_nothing_that_postgres_said() {
    let world = teams();
    world.sql(
        "CREATE TYPE tone AS ENUM ('warm', 'cold'); ALTER TABLE reviews ADD tone tone, ADD code varchar(3)",
    );
    let service = "[resources.reviews]\nmethods = ['GET', 'PATCH']\nwritable = ['stars']
        user_writable = ['product_id', 'stars', 'mood', 'title', 'tone', 'code']";
    let levee = Levee::start(config(&world, service).without("resources.products"));
    for (body, status, field, detail) in [
        (json!({}), 422, "stars", "is required"),
        (json!({ "stars": 6 }), 422, "stars", "has a value that is not allowed"),
        (json!({ "stars": 70000 }), 422, "stars", "must be a whole number from -32768 to 32767"),
        (json!({ "stars": 1, "tone": "odd" }), 422, "tone", "must be one of warm, cold"),
        (json!({ "stars": 1, "code": "abcd" }), 422, "code", "must have at most 3 characters"),
        (json!({ "stars": 1, "mood": "odd" }), 422, "mood", "must be a valid mood"),
        (json!({ "stars": 1, "product_id": 1 }), 409, "product_id", "is already taken"),
        (json!({ "stars": 1, "title": "POOR" }), 409, "title", "is already taken"),
        (json!({ "stars": 1, "product_id": 9999 }), 409, "product_id", "must name a row that exists"),
    ] {
        let problem = send(&levee, 1, "POST /reviews", body).is(status).json();
        assert_eq!(problem["errors"], json!([{ "field": field, "detail": detail }]));
        assert_eq!(problem["detail"], format!("column {field:?} {detail}"));
    }
    assert_eq!(fields(&send(&levee, 1, "POST /reviews", json!({ "stars": [] })), 422), ["stars"]);
    let to_the_service = levee.write("PATCH", "/reviews/1", json!({ "stars": 6 }));
    assert!(fields(&to_the_service, 422) == ["stars"] && to_the_service.body.contains("reviews_stars_check"));
    let referenced = send(&levee, 1, "DELETE /users/me", json!({}));
    assert!(fields(&referenced, 409).is_empty() && !referenced.body.contains("reviews"));

    for (body, status, named) in [
        ("RAISE 'classified'", 422, &[][..]),
        ("RAISE 'classified' USING COLUMN = 'name'", 422, &["name"]),
        ("RAISE insufficient_privilege USING MESSAGE = 'classified'", 403, &[]),
        ("INSERT INTO users (name) VALUES (NULL)", 422, &[]),
        ("PERFORM FROM classified", 503, &[]),
        ("RAISE serialization_failure USING MESSAGE = 'classified'", 503, &[]),
    ] {
        trigger(&world, "BEFORE", body);
        let reply = send(&levee, 1, "PATCH /tasks/1", json!({ "name": "x" }));
        assert_eq!(fields(&reply, status), named, "{body}");
        assert!(!reply.body.contains("classified") && !reply.body.contains("relation"), "{reply:?}");
    }
    eventually("the log has the cause", || levee.log().contains("classified"));
}

#[test]
fn settings_that_cannot_work_or_would_let_users_join_any_group_are_refused() {
    let world = teams();
    world.sql("ALTER TABLE reviews ADD twice int GENERATED ALWAYS AS (stars * 2) STORED");
    let members = |table: &str, methods: &str| {
        format!(
            "[resources.members]\ntable = '{table}'\nkey = ['user_id', 'org_id']\ncolumns = ['org_id']\n\
             read = 'owner'\nowner = 'user_id'\nuser_methods = [{methods}]"
        )
    };
    for (settings, fault) in [
        ("resources.reviews.user_methods = ['PUT', 'POST']".into(), "only POST, PATCH and DELETE"),
        ("resources.products.user_methods = ['DELETE']".into(), "user_methods needs owner"),
        ("resources.reviews.user_writable = []".into(), "needs user_writable"),
        ("resources.reviews.user_writable = ['starz']".into(), "has no column \"starz\""),
        ("resources.reviews.user_writable = ['twice']".into(), "Postgres generates \"twice\""),
        (members("memberships", "'POST'"), "users could join any group"),
        (members("public.memberships", "'POST'"), "users could join any group"),
    ] {
        config(&world, &settings).run(&["check"]).fails_with(&[fault]);
    }
    let levee = Levee::start(config(&world, &members("public.memberships", "'POST'")));
    send(&levee, 1, "POST /members", json!({})).problem(503);
    levee.reload(&config(&world, &members("memberships", "'DELETE'")));
    send(&levee, 1, "DELETE /members/1/1", json!({})).is(204);
    send(&levee, 1, "PATCH /tasks/1", json!({})).problem(404);
}

#[test]
fn the_rights_that_check_asks_for_are_enough_for_users_writes_without_a_service_token() {
    let world = teams();
    let url = world.application_url();
    let only_users = config(&world, "").without("resources.products").without("auth.token");
    let settings = only_users.set("database.url", url).with("cache.bloom = false");
    world.sql("GRANT TRIGGER ON ALL TABLES IN SCHEMA public TO app");
    let findings = settings.run(&["check"]).fails_with(&["GRANT DELETE ON public.tasks"]);
    assert!(!findings.contains(", secret") && !findings.contains("every write"), "{findings}");
    findings
        .lines()
        .filter_map(|line| line.split_once("Run: "))
        .for_each(|(_, grant)| drop(world.sql(grant)));
    let levee = Levee::start(settings);
    assert_members_write_only_their_rows(&world, &levee);
    send(&levee, 1, "PATCH /tasks/1", json!({ "parent_id": 1 })).is(200);
    levee.send(request(1, "POST /reviews", json!({ "stars": 1 })).header("Idempotency-Key", "k")).is(201);
}

#[test]
fn users_whose_writes_wait_leave_a_connection_for_the_service() {
    let world = teams();
    let levee = Levee::start(config(&world, "resources.tasks.methods = ['DELETE']\nserver.workers = 1"));
    let mut holder = world.session();
    world.sql("INSERT INTO reviews (user_id, stars) VALUES (3, 1)");
    holder.run("BEGIN; SELECT FROM tasks, reviews WHERE tasks.id = 1 AND reviews.id = 3 FOR UPDATE");
    let mut stuck = Vec::new();
    // One user alone cannot take this many connections.
    for (users, line, body, waiting, deleted) in [
        ([1, 2], "PATCH /tasks/1", json!({ "name": "mine" }), 3, "/tasks/2"),
        ([3, 3], "PATCH /reviews/3", json!({ "stars": 5 }), 4, "/tasks/3"),
    ] {
        stuck.extend((0..6).map(|n| levee.begin(request(users[n % 2], line, body.clone()))));
        eventually("they wait", || world.connections(WRITE, "wait_event_type = 'Lock'") >= waiting);
        levee.strict("/products/1").is(200);
        assert_eq!(world.connections(WRITE, "wait_event_type = 'Lock'"), waiting);
        levee.send(Request::new("DELETE", deleted).authorised()).is(204);
    }
    assert!(!stuck.iter_mut().any(Client::has_reply));
}
