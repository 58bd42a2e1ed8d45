//! The JavaScript client, under the real supabase-js and postgrest-js. The scripts in `tests/clients/levee-client/`
//! hold the assertions, and are read when a test runs, so a change to them needs no build.

mod stage;

use stage::run_script;

#[test]
fn reads_go_to_levee_and_all_else_to_the_applications_server() {
    run_script("reads.test.js");
}

#[test]
fn an_application_works_while_levee_or_postgres_is_in_trouble() {
    run_script("outages.test.js");
}

#[test]
fn watches_share_a_stream_and_follow_their_user() {
    run_script("watches.test.js");
}

#[test]
fn watches_say_when_they_are_stale_and_recover() {
    run_script("reconnecting.test.js");
}

#[test]
fn the_client_works_in_a_browser() {
    run_script("browser.test.js");
}

#[test]
fn the_package_installs_with_its_types() {
    run_script("package.test.js");
}
