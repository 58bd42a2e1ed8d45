//! `levee init`: from a whole schema to served, with no edit but those that it prints.

use std::fs;

use tempfile::NamedTempFile;

use crate::harness::*;
use crate::users::access::{SECRET, claims, sign};

/// A user at a shell, with a file that `levee init` has written.
struct Shell {
    variables: Vec<(&'static str, String)>,
    file: NamedTempFile,
}

impl Shell {
    fn new(url: String) -> Self {
        // A busy machine must trip no timeout.
        let variables = vec![
            ("DATABASE_URL", url),
            ("LEVEE_DATABASE__TIMEOUT", "20s".into()),
            ("LEVEE_FEED__MAX_LAG", "5s".into()),
        ];
        Self { variables, file: NamedTempFile::new().unwrap() }
    }

    fn variables(&self) -> Vec<(&str, &str)> {
        let given = self.variables.iter().map(|(name, value)| (*name, value.as_str()));
        given.chain([("LEVEE_CONFIG", self.file.path().to_str().unwrap())]).collect()
    }

    fn run(&self, line: &str) -> Finished {
        run(&line.split(' ').collect::<Vec<_>>(), &self.variables())
    }

    fn init(&self, options: &str) -> String {
        let printed = self.run(&format!("init {options}")).succeeds();
        fs::write(&self.file, &printed).unwrap();
        printed
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    fn uncomment(&self, settings: &[&str]) {
        let edit = |text: String, name| text.replace(&format!("\n# {name} = "), &format!("\n{name} = "));
        fs::write(&self.file, settings.iter().fold(self.text(), edit)).unwrap();
    }

    fn resources(&self) -> toml::Table {
        self.text().parse::<toml::Table>().unwrap()["resources"].as_table().unwrap().clone()
    }

    /// Runs `check`, `serve` and `verify`. Every resource must have rows, and all must be right.
    fn serve(&self) -> Levee {
        self.run("check").succeeds();
        let mut levee = Levee::launch(Config::empty(), |home| {
            let addresses = fs::read_to_string(home.path().join("levee.toml")).unwrap();
            home.write("levee.toml", addresses + &self.text()).unwrap();
            let mut serve = command(home, &self.variables());
            serve.args(["serve", "--config", "levee.toml"]);
            serve
        });
        levee.await_ready();
        let report = self.run(&format!("verify --url http://{}", levee.address())).succeeds();
        for name in self.resources().keys() {
            let line = report.lines().find_map(|line| line.strip_prefix(&format!("{name}: "))).unwrap();
            assert!(line.contains("rows compared, 0 differ") && !line.starts_with("0 "), "{report}");
        }
        levee
    }

    /// Serves with every proposal taken, and reads each list, in which no secret may be.
    fn serve_with_proposals(&self) -> Levee {
        self.uncomment(&["as_string", "filter", "sort", "embed"]);
        let levee = self.serve();
        for (name, _) in self.resources().iter().filter(|(_, settings)| settings.get("filter").is_some()) {
            let list = Request::from(format!("/{name}"));
            let has_token = self.variables.iter().any(|(_, value)| value == TOKEN);
            let rows = levee.send(if has_token { list.authorised() } else { list }).json();
            assert!(rows[0].is_object() && !rows.to_string().contains("hunter2"), "{name}: {rows}");
        }
        levee
    }

    /// The tables in `public` that have a unique index and no resource.
    fn unserved(&self, world: &World) -> Vec<String> {
        let keyed = world.sql(
            "SELECT DISTINCT relname FROM pg_class JOIN pg_index ON indrelid = oid \
             WHERE indisunique AND NOT relispartition AND relnamespace = 'public'::regnamespace ORDER BY 1",
        );
        assert!(keyed.lines().count() >= 15);
        let resources = self.resources();
        let is_served =
            |table: &&str| resources.values().any(|settings| settings["table"].as_str() == Some(table));
        keyed.lines().filter(|table| !is_served(table)).map(str::to_owned).collect()
    }
}

fn world_of(schema: &str) -> World {
    let world = World::new();
    world.sql(&format!("DROP TABLE products, users CASCADE; {schema}"));
    world
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "expected {part:?} in:\n{text}"));
}

#[test]
fn a_django_schema_is_served_once_its_readers_are_chosen() {
    let world = world_of(include_str!("django.sql"));
    let shell = Shell::new(world.postgres.url());
    assert_holds(
        &shell.init("--all"),
        &[
            "1. Uncomment `read`",
            "# shop_import cannot be served: it has no unique index",
            "# shop_takings cannot be served",
            r#""hour" is timestamp with time zone"#,
            r#"secret: "password", "private_metadata""#,
            "# filter = [\"id\", \"tags\", \"search\", \"category_id\"]\n# sort = [\"id\", \"price\"]\n\
             # embed = [\"shop_book_authors\", \"shop_category\", \"shop_ebook\", \"shop_orderline\"]",
        ],
    );
    assert_eq!(shell.unserved(&world), ["shop_takings"]);
    shell.run("check").fails_with(&["resources.auth_user.read is missing", "found 17 faults"]);

    shell.uncomment(&["read"]);
    shell.serve().get("/shop_till/front%20door").is(200);
    let levee = shell.serve_with_proposals();
    assert_eq!(
        levee
            .get("/shop_book?category_id=eq.2&order=price.desc&limit=1&select=title,shop_category(slug)")
            .json(),
        json!([{ "title": "book 30", "shop_category": { "slug": "crime" } }])
    );
}

#[test]
fn a_prisma_schema_is_served_with_no_edit() {
    let world = world_of(include_str!("prisma.sql"));
    let shell = Shell::new(world.postgres.url());
    let printed = shell.init("--all --read public");
    assert_holds(
        &printed,
        &["[resources.order-item]", "[resources.api-key]", "[resources.docs_2]", "is bytea"],
    );
    assert!(!printed.contains("Before `levee check`"), "{printed}");
    assert_eq!(shell.unserved(&world), ["Blob"]);

    assert_eq!(shell.serve().get("/category-to-post/1/2").json(), json!({ "A": 1, "B": 2 }));
    let reply = shell.serve_with_proposals().get("/order/1?select=order-item(quantity)");
    assert_eq!(reply.json(), json!({ "order-item": [{ "quantity": 3 }] }));
}

#[test]
fn a_schema_with_row_security_is_served_after_the_printed_steps_and_its_rows_stay_private() {
    let world = world_of(include_str!("row_security.sql"));
    world.sql("CREATE ROLE gateway LOGIN");
    if world.version() >= 15 {
        world.sql("ALTER VIEW task_cards SET (security_invoker)");
    }
    let mut shell = Shell::new(world.postgres.url_for("gateway", "postgres"));
    let printed = shell.init("--all --read public");
    assert_holds(
        &printed,
        &[
            "need --schema: auth",
            "1. Set LEVEE_AUTH__READ_TOKEN",
            "2. Row security must not apply to gateway",
            "3. Levee's role lacks rights. Have a DBA run the SQL that `levee migrate --print` gives.",
            "cannot tell when the clock changes `current_date`",
            r#"The policy "own" is: (user_id = auth.uid())"#,
        ],
    );
    assert_eq!(shell.unserved(&world), [""; 0]);
    assert!(!printed.contains("events_old"));
    shell.run("check").fails_with(&["needs auth.token", "BYPASSRLS", "GRANT SELECT"]);

    shell.variables.push(("LEVEE_AUTH__READ_TOKEN", TOKEN.into()));
    world.sql(printed.lines().find_map(|line| line.split_once("run: ")).unwrap().1);
    world.sql(&shell.run("migrate --print").succeeds());
    let levee = shell.serve();
    let is_public = |name: &&String| levee.get(format!("/{name}?ids=")).status != 401;
    let mut public: Vec<_> = shell.resources().keys().filter(is_public).cloned().collect();
    public.sort();
    assert_eq!(public, ["countries", "plans"]);
    assert_eq!(levee.send(Request::from("/task_cards/1").authorised()).json()["comments"], 1);
    drop(levee);

    // Lists need more of the triggers, which this role does not own.
    shell.uncomment(&["filter", "sort", "embed"]);
    shell.run("check").fails_with(&["levee migrate --print"]);
    world.sql(&shell.run("migrate --print").succeeds());
    shell.serve_with_proposals();
}

#[test]
fn owners_are_found_by_name_and_a_table_without_one_is_left_to_the_service() {
    let world = world_of(include_str!("prisma.sql"));
    let mut shell = Shell::new(world.postgres.url());
    assert_holds(
        &shell.init("Order Product --read owner"),
        &["LEVEE_AUTH__READ_TOKEN", "jwks_url or jwt_secret"],
    );
    let resources = shell.resources();
    assert_eq!(resources["order"]["owner"].as_str(), Some("userId"));
    assert_eq!(resources["product"]["read"].as_str(), Some("service"));
    for name in
        ["LEVEE_AUTH__READ_TOKEN", "LEVEE_AUTH__JWT_SECRET", "LEVEE_AUTH__ISSUER", "LEVEE_AUTH__AUDIENCE"]
    {
        shell.variables.push((name, TOKEN.into()));
    }
    shell.serve().get("/order/1").problem(401);
}

#[test]
fn each_table_that_cannot_be_served_gets_its_cause_and_the_rest_are_printed() {
    let world = World::new();
    world.sql(
        r#"CREATE TABLE "OrderItem" (id int PRIMARY KEY); CREATE TABLE loose (id int); CREATE TABLE doubled (id int);
           INSERT INTO doubled VALUES (1), (1); CREATE TABLE tokens (token text PRIMARY KEY);
           CREATE VIEW pairs AS SELECT a.id, b.id AS other FROM users a, users b"#,
    );
    let shell = Shell::new(world.postgres.url());
    let finished = shell.run("init prodcts order_items loose doubled tokens pairs users users --read public");
    fs::write(&shell.file, &finished.stdout).unwrap();
    finished.fails_with(&[
        r#"did you mean "products"?"#,
        r#"did you mean "OrderItem"?"#,
        "# doubled cannot be served: it has no unique index",
        "# tokens cannot be served: all of its columns look secret",
        "# pairs cannot be served: no integer, uuid or text column tells its rows apart",
        "left out prodcts, order_items, loose, doubled, tokens, pairs",
    ]);
    assert_eq!(Vec::from_iter(shell.resources().keys()), ["users"]);
    shell.run("check").succeeds();

    world.sql(shell.text().lines().find_map(|line| line.split_once("run: ")).unwrap().1);
    shell.init("loose");
    shell.run("init --schema pubic").fails_with(&[r#"did you mean "public"?"#]);
    assert_eq!(shell.run("init").code, Some(2));
}

#[test]
fn its_output_can_be_appended_whatever_the_tables_are_called() {
    let world = World::new();
    world.sql(
        "CREATE SCHEMA shop; CREATE TABLE shop.products (id int PRIMARY KEY, user_id bigint REFERENCES users);
         CREATE TABLE shop.\"OrderItem\" (id int PRIMARY KEY); CREATE TABLE shop.\"order-item\" (id int PRIMARY KEY);
         CREATE TABLE shop.\"商品\" (\"a\nread = 'public'\" int, \"\x7f\" int, \"token\n[x]\" text, PRIMARY KEY (\"a\nread = 'public'\", \"\x7f\"));
         CREATE TABLE shop.\"bad\n[auth]\" (line text)",
    );
    let shell = Shell::new(String::new());
    fs::write(&shell.file, world.config().to_string().trim_end()).unwrap();
    for options in ["--all", "--schema shop", "--schema shop"] {
        let script = format!(r#""$0" init {options} --read service >> "$LEVEE_CONFIG""#);
        let mut sh = clean(std::process::Command::new("sh"), &shell.variables());
        let output = sh.args(["-c", &script, env!("CARGO_BIN_EXE_levee")]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    shell.uncomment(&["filter", "sort", "embed"]);
    shell.run("check").succeeds();
    let resources = shell.resources();
    assert_eq!(resources.len(), 6, "{}", shell.text());
    for (name, table) in [
        ("shop_products", "shop.products"),
        ("order-item", "shop.order-item"),
        ("shop_order-item", "shop.OrderItem"),
        ("rows", "shop.商品"),
    ] {
        assert_eq!(resources[name]["table"].as_str(), Some(table));
    }
    assert_holds(&shell.text(), &["users is served already, as /users.", "\nembed = [\"users\"]"]);
}

#[test]
fn no_mode_grants_a_row_that_row_security_may_deny() {
    let world = world_of(include_str!("policies.sql"));
    let shell = Shell::new(world.postgres.url());
    let granted = |mode: &str| {
        shell.init(&format!("--all part --read {mode}"));
        let resources = shell.resources();
        assert_eq!(resources.len(), 21, "{}", shell.text());
        let is_granted = |settings: &toml::Value| settings["read"].as_str() != Some("service");
        let mut names: Vec<_> = resources
            .iter()
            .filter(|(_, settings)| is_granted(settings))
            .map(|(name, _)| name.clone())
            .collect();
        names.sort();
        names
    };
    let to_all = ["shows_all", "unguarded", "view_of_unguarded"];
    let to_owners = ["shows_all", "shows_own", "shows_own_by_select", "unguarded", "view_of_unguarded"];
    assert_eq!(["public", "user", "owner"].map(granted), [&to_all[..], &to_all, &to_owners]);
    assert_holds(&shell.text(), &["public.no_policy has no policy for reads", "# owner = \"user_id\""]);

    // Now the function is no longer known to give every user their own id.
    world.sql(
        "CREATE OR REPLACE FUNCTION auth.uid() RETURNS uuid STABLE LANGUAGE sql AS $$
         SELECT user_id FROM unguarded
         WHERE is_live AND user_id::text = current_setting('request.jwt.claims', true)::json ->> 'sub' $$",
    );
    assert_eq!(granted("owner"), to_all);
}

#[test]
fn rows_that_row_security_hides_cannot_be_embedded_in_those_that_it_shows() {
    let world = world_of(include_str!("policies.sql"));
    world.sql(
        "ALTER TABLE other_matter ADD parent int REFERENCES unguarded;
         INSERT INTO unguarded VALUES (1, md5('u')::uuid); INSERT INTO other_matter VALUES (1, md5('u')::uuid, false, 1)",
    );
    let mut shell = Shell::new(world.postgres.url());
    shell.init("unguarded other_matter --read owner");
    shell.uncomment(&["embed"]);
    shell.variables.extend([
        ("LEVEE_AUTH__READ_TOKEN", TOKEN.into()),
        ("LEVEE_AUTH__JWT_SECRET", SECRET.into()),
        ("LEVEE_AUTH__ISSUER", "https://login.example".into()),
        ("LEVEE_AUTH__AUDIENCE", "shop".into()),
    ]);
    let levee = shell.serve();
    let token = sign(&claims(json!(world.sql("SELECT md5('u')::uuid")), json!({})), SECRET);
    let paths = ["/unguarded/1", "/other_matter/1", "/unguarded/1?select=other_matter(id)"];
    assert_eq!(paths.map(|path| levee.send(Request::get(path).bearer(&token)).status), [200, 403, 403]);
}
