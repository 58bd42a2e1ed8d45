//! The README and the manual say only what is so.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::commands::demo::Demo;
use crate::harness::*;

const README: &str = include_str!("../../../README.md");

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        [root.to_owned(), root.join("docs")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn shell(script: &str, folder: &Path, variables: &[(&str, &str)]) -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_levee")).parent().unwrap().display();
    let mut shell = clean(Command::new("sh"), variables);
    shell.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap())).env("no_proxy", "*");
    shell.args(["-ec", script]).current_dir(folder);
    shell
}

#[test]
fn the_requests_in_the_readme_and_the_pages_on_lists_and_views_print_what_is_shown() {
    let demo = Demo::start(&[]);
    let pages = [README, include_str!("../../../docs/lists.md"), include_str!("../../../docs/views.md")];
    let consoles = pages.into_iter().flat_map(|page| blocks(page, "console"));
    let examples: Vec<_> = consoles.flat_map(|block| block.split("$ ").skip(1)).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let (line, shown) = example.split_once('\n').unwrap();
        let output =
            shell(&line.replace("localhost:8080", &demo.address()), Path::new("/"), &[]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).replace('\r', "").trim(), shown.trim(), "{line}");
    }
}

#[test]
fn the_readmes_steps_serve_ones_own_table() {
    let world = World::new();
    let steps = blocks(README, "sh").find(|block| block.contains("levee init")).unwrap();
    let [init, serve] = ["levee init", "levee serve"]
        .map(|start| steps.lines().find(|line| line.starts_with(start)).unwrap());
    // The harness has put its own addresses in the file that `init` replaces.
    let script = format!(
        "addresses=$(grep ^server levee.toml)\n{init}\n\
         {{ echo \"$addresses\"; sed 's/^# read/read/' levee.toml; }} > edited; mv edited levee.toml\nexec {serve}"
    );
    let variables = [("DATABASE_URL", &*world.postgres.url())];
    let mut levee = Levee::launch(world.config(), |home| shell(&script, home.path(), &variables));
    levee.await_ready();
    assert_product(&levee, 42);
}

#[test]
fn the_steps_to_a_category_page_work_in_a_browser() {
    let page = include_str!("../../../docs/category-page.md");
    let first = |language| blocks(page, language).next().unwrap();
    let world = World::new();
    world.sql("CREATE DATABASE shop");
    world.postgres.psql_in("shop", first("sql")).unwrap();

    let site = Site::new();
    let url = format!("{}shop", world.postgres.url().strip_suffix("postgres").unwrap());
    let toml = first("toml").replace("localhost:3000", &site.address().to_string());
    let config = Config::empty().with(&toml).set("database.url", url).set("database.timeout", "20s");
    let levee = Levee::start(config);
    levee.run(&["check"]).succeeds();
    levee.get("/products?category=eq.7").problem(401);

    let api = levee.address().to_string();
    let make_token = blocks(page, "sh").find(|block| block.contains("openssl")).unwrap();
    let (curl, shown) = first("console").trim_start_matches("$ ").split_once('\n').unwrap();
    let script = format!("{make_token}{}", curl.replace("localhost:8080", &api));
    let output = String::from_utf8(shell(&script, Path::new("/"), &[]).output().unwrap().stdout).unwrap();
    let (token, printed) = output.split_once('\n').unwrap();
    assert_eq!(printed, shown.trim());

    site.serve(first("html").replace("localhost:8080", &api).replace("PASTE_THE_TOKEN_HERE", token));
    let browser = Browser::open(site.address(), 800);
    browser.await_text("#summary", "50 products.");
    browser.await_text("li", "Lamp 1 by Liffey: 11");
    for first_on_page in ["Lamp 21 by Liffey", "Lamp 41 by Liffey"] {
        browser.click("#next");
        browser.await_text("li", first_on_page);
    }
    assert_eq!(browser.evaluate("document.getElementById('next').hidden"), true);
}

#[test]
fn every_example_configuration_loads() {
    let variables = [
        ("DATABASE_URL", "postgres://host/shop"),
        ("LEVEE_POLICIES__URL", "postgres://authenticator@host/shop"),
        ("LEVEE_AUTH__JWKS_URL", "https://login.example/keys"),
        ("LEVEE_AUTH__ISSUER", "https://login.example"),
        ("LEVEE_AUTH__AUDIENCE", "shop"),
    ];
    let pages = pages();
    let examples: Vec<_> =
        pages.iter().flat_map(|(path, page)| blocks(page, "toml").map(move |block| (path, block))).collect();
    assert!(!examples.is_empty());
    for (path, example) in examples {
        // Only the page on row security leaves more than the database to the environment.
        let given = if path.ends_with("row-security.md") { &variables[..] } else { &variables[..1] };
        let given = given.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        if let Err(error) = levee::config::Config::parse(example, given) {
            panic!("{}: {error}", path.display());
        }
    }
}

#[test]
fn every_setting_is_in_the_reference() {
    let reference = include_str!("../../../docs/configuration.md");
    for section in [
        "server",
        "database",
        "redis",
        "cache",
        "feed",
        "rate_limit",
        "auth",
        "policies",
        "log",
        "resources.name",
    ] {
        let error =
            levee::config::Config::parse(&format!("{section}.unknown = 1"), []).unwrap_err().to_string();
        let (_, known) = error.split_once("expected").unwrap();
        let settings: Vec<_> =
            known.split(" for key").next().unwrap().split('`').skip(1).step_by(2).collect();
        assert!(settings.len() >= 3, "{error}");
        settings
            .iter()
            .for_each(|setting| assert!(reference.contains(&format!("`{setting}`")), "{section}.{setting}"));
    }
}

#[test]
fn links_lead_to_files_and_the_pattern_map_to_code_and_tests() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for link in links.filter(|link| !link.contains("://")) {
            assert!(path.parent().unwrap().join(link).exists(), "{}: {link}", path.display());
        }
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let rows = include_str!("../../../docs/patterns.md")
        .lines()
        .map(|line| line.split('|').rev().skip(1).collect::<Vec<_>>());
    for cells in rows.filter(|cells| cells.len() > 4) {
        let names = |cell: usize| cells[cell].split('`').skip(1).step_by(2);
        names(0).for_each(|tests| assert!(root.join(format!("tests/suite/{tests}.rs")).exists(), "{tests}"));
        names(1).for_each(|code| assert!(root.join("src").join(code).exists(), "{code}"));
    }
}
