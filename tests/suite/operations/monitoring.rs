//! Metrics and logs, and the alerts, dashboard and pages that rely on them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use crate::harness::*;
use crate::users::access::{guarded, user};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    file.rewind().unwrap();
    let mut command = Command::new(tool("promtool"));
    let output =
        command.args(arguments).current_dir(Path::new(ROOT).join("deploy/prometheus")).stdin(file).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("levee_") || word.starts_with("process_")).collect()
}

/// `/metrics` of a gateway that has used every feature with a metric of its own.
fn exposition() -> String {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    let users = "[resources.users]\nmethods = ['GET', 'PATCH']\nwritable = ['name']\nwrite = 'behind'
                 user_methods = ['PATCH']\nuser_writable = ['name']";
    let replica = world.postgres.replica().unwrap();
    let levee =
        Levee::start(guarded(&world, users).with(&format!("database.replicas = ['{}']", replica.url())));
    levee.send(Request::new("PATCH", "/users/me").bearer(&user(2)).json(json!({ "name": "own" }))).is(200);
    assert_eq!(levee.metric("levee_user_writes_total{outcome=\"applied\"}"), 1.0);
    assert_product(&levee, 1);
    levee.write("PATCH", "/users/1", json!({ "name": "new" })).is(202);
    levee.await_metric("levee_local_entries", |entries| entries > 0.0);
    levee.await_gate("products");
    levee.admin("/metrics").is(200).body
}

#[test]
fn promtool_accepts_the_metrics() {
    promtool(&["check", "metrics"], &exposition());
}

#[test]
fn every_metric_that_is_named_is_exported_and_every_one_exported_is_documented() {
    let exposition = exposition();
    let exported = metric_names(&exposition);
    let folders = ["docs", "deploy/grafana", "deploy/prometheus", "src/http/admin/page"];
    let files = folders.iter().flat_map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    for path in files.map(|file| file.unwrap().path()).chain(["README.md".into()]) {
        if path.extension().is_some_and(|kind| ["md", "json", "yml", "js"].iter().any(|text| kind == *text)) {
            let text = read(&path);
            let unknown: Vec<_> = metric_names(&text).difference(&exported).copied().collect();
            assert!(unknown.is_empty(), "{} names {unknown:?}", path.display());
        }
    }
    let reference = read("docs/metrics.md");
    for (name, kind) in exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
        assert!(reference.contains(&format!("| `{name}` | {kind} |")), "docs/metrics.md lacks {name}");
    }
}

#[test]
fn every_alert_passes_a_unit_test_and_has_a_runbook_line() {
    promtool(&["check", "config", "prometheus.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");
    let (tests, runbook) = (read("deploy/prometheus/alerts.test.yml"), read("docs/operations.md"));
    for alert in
        read("deploy/prometheus/alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} has no test");
        assert!(runbook.contains(&format!("| `{alert}` |")), "{alert} has no runbook line");
    }
}

#[test]
fn every_dashboard_query_is_valid() {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = targets
        .enumerate()
        .map(|(n, target)| json!({ "record": format!("query{n}"), "expr": target["expr"] }));
    let rules =
        json!({ "groups": [{ "name": "dashboard", "rules": rules.collect::<Vec<_>>() }] }).to_string();
    promtool(
        &["check", "rules", "/dev/stdin"],
        &rules.replace("$__rate_interval", "1m").replace("$__range", "1h"),
    );
}

#[test]
fn the_json_access_log_has_each_requests_id_and_no_token() {
    let world = World::new();
    let levee = world.levee("[log]\nformat = 'json'\naccess = true\nrequest_ids = true");
    let given = levee.send(Request::get("/products/1").authorised().header("X-Request-Id", "from-the-proxy"));
    assert_eq!(given.header("x-request-id"), Some("from-the-proxy"));
    let made = levee.send(Request::get("/nowhere").header("X-Request-Id", &"x".repeat(200)));
    assert_eq!(made.header("x-request-id").map(str::len), Some(32));

    eventually("the last line is written", || levee.log().contains("/nowhere"));
    let log = levee.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (reply, path) in [(given, "/products/1"), (made, "/nowhere")] {
        let line =
            lines.iter().find(|line| line["request_id"].as_str() == reply.header("x-request-id")).unwrap();
        assert_eq!((&line["path"], &line["status"]), (&json!(path), &json!(reply.status)));
        assert_eq!(line["cache"].as_str(), reply.header("cache-status"));
    }
    assert!(!log.contains(TOKEN));
}

#[test]
fn requests_are_neither_logged_nor_given_ids_unless_asked() {
    let world = World::new();
    let levee = world.levee("");
    assert_eq!(levee.get("/products/1").is(200).header("x-request-id"), None);
    assert!(!levee.log().contains("/products/1"));
}

#[test]
fn gateways_that_serve_alike_have_one_config_hash_which_only_a_reload_that_succeeds_changes() {
    let world = World::new();
    let (one, other) = (world.levee(""), world.levee("cache.local_size = '64MiB'\ncache.ttl = '300s'"));
    let hash = |levee: &Levee| {
        let shown = levee.admin("/status").json()["config_hash"].take();
        let hash = u64::from_str_radix(shown.as_str().unwrap(), 16).unwrap();
        assert_eq!(levee.metric("levee_config_hash"), hash as f64);
        hash
    };
    assert_eq!(hash(&one), hash(&other));

    assert!(other.try_reload(&other.config.clone().with("resources.users.columns = ['absent']")).is_some());
    assert_eq!((hash(&other), other.metric("levee_reload_failed")), (hash(&one), 1.0));
    other.reload(&other.config.clone().with("feed.max_lag = '9s'"));
    assert_eq!((hash(&other), other.metric("levee_reload_failed")), (hash(&one), 0.0));

    let change = "resources.users.columns = ['id']";
    other.reload(&other.config.clone().with(change));
    assert_ne!(hash(&other), hash(&one));
    assert_eq!(hash(&other), hash(&world.levee(change)));
}
