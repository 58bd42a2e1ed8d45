//! A Redis that allows less than all: ACLs, clusters and managed services.

use crate::harness::*;

const BEHIND: &str = "resources.products.write = 'behind'";
const VOUCHED: &str = "redis.assume_durable = true";

fn manuals_commands() -> Vec<&'static str> {
    let manual = include_str!("../../../docs/configuration.md");
    let rules = manual.lines().filter(|line| line.starts_with("ACL SETUSER"));
    rules.flat_map(|rule| rule.split(' ')).filter(|word| word.starts_with('+')).collect()
}

fn add_user(redis: &Redis, rights: &str) {
    let user = ["ACL", "SETUSER", "app", "reset", "on", ">hush", "~levee:*"];
    redis.call(&user.into_iter().chain(rights.split(' ')).collect::<Vec<_>>()).unwrap();
}

/// A config that reaches Redis as a user with these rights.
fn as_user(world: &World, rights: &str) -> Config {
    add_user(world.redis(), rights);
    world.config().set("redis.url", world.redis().url().replace("://", "://app:hush@"))
}

/// Asserts that `check` and `serve` both refuse the config, and say `words`.
#[track_caller]
fn assert_refused(config: Config, words: &[&str]) {
    config.run(&["check"]).fails_with(words);
    let message = Levee::spawn(config, &[]).fails();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[track_caller]
fn assert_writes_are_queued_and_applied(world: &World, config: Config) -> Levee {
    config.run(&["check"]).succeeds();
    let levee = Levee::start(config);
    levee.write("PATCH", "/products/1", json!({"name": "new"})).is(202);
    eventually("it is applied", || world.sql("SELECT name FROM products WHERE id = 1") == "new");
    levee
}

#[test]
fn a_redis_that_hides_its_settings_queues_writes_only_if_the_user_vouches_for_it() {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    let config = as_user(&world, "+@all -@dangerous");
    config.run(&["check"]).succeeds();
    assert_refused(config.clone().with(BEHIND), &["INFO", "redis.assume_durable"]);
    assert_writes_are_queued_and_applied(&world, config.with(BEHIND).with(VOUCHED));
}

#[test]
fn the_users_word_makes_up_for_no_append_only_file_but_not_for_eviction() {
    let world = World::with_redis();
    let config = world.config().with(BEHIND);
    assert_refused(config.clone(), &["appendonly", "redis.assume_durable"]);
    assert_writes_are_queued_and_applied(&world, config.clone().with(VOUCHED));
    world.redis().call(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).unwrap();
    assert_refused(config.with(VOUCHED), &["allkeys"]);
}

#[test]
fn a_redis_that_denies_scripts_is_a_fault_and_costs_no_answer() {
    let world = World::with_redis();
    let config = as_user(&world, "+@all -@scripting");
    config.run(&["check"]).fails_with(&["EVALSHA"]);
    let levee = Levee::start(config);
    levee.await_degraded("redis", true);
    assert!(levee.admin("/status").body.contains("EVALSHA"));
    assert_product(&levee, 1);

    as_user(&world, "+@all");
    await_use_of(&levee, &[world.redis()]);
}

#[test]
fn the_manuals_list_of_commands_is_enough_and_check_misses_none_of_them() {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    let commands = manuals_commands();
    for command in &commands {
        let config = as_user(&world, &format!("+@all -{}", &command[1..])).with(BEHIND);
        config.run(&["check"]).fails_with(&[&command[1..].to_uppercase()]);
    }
    assert_eq!(world.redis().call(&["DBSIZE"]).unwrap(), "0");
    assert_refused(as_user(&world, "+@all -xdel").with(BEHIND), &["XDEL"]);

    let levee =
        assert_writes_are_queued_and_applied(&world, as_user(&world, &commands.join(" ")).with(BEHIND));
    await_use_of(&levee, &[world.redis()]);
    levee.write("POST", "/products/2/stock/decrement", json!({"by": 1})).is(200);
    levee.await_metric("levee_write_queue_length", |length| length == 0.0);
    assert_eq!(levee.metric("levee_redis_errors_total"), 0.0);
}

#[test]
fn a_cluster_that_is_given_as_one_server_is_named_as_one() {
    let (world, cluster) = (World::new(), Cluster::start());
    let config = world.config().set("redis.url", cluster.nodes[0].url());
    config.run(&["check"]).fails_with(&["redis-cluster://"]);
    let levee = Levee::start(config);
    assert!(levee.admin("/status").body.contains("redis-cluster://"));
    assert_product(&levee, 1);
}

#[test]
fn one_server_that_is_given_as_a_cluster_is_named_as_one() {
    let world = World::with_redis();
    let url = world.redis().url().replace("redis://", "redis-cluster://");
    world.config().set("redis.url", url).run(&["check"]).fails_with(&["Remove -cluster"]);
}

#[test]
fn the_manuals_list_of_commands_is_enough_for_a_cluster() {
    let (world, cluster) = (World::new(), Cluster::start());
    let rights = manuals_commands().join(" ") + " +cluster|info +cluster|slots +asking";
    cluster.nodes.iter().for_each(|node| add_user(node, &rights));
    let config = world.config().set("redis.url", cluster.url().replace("://", "://app:hush@"));
    let levee = assert_writes_are_queued_and_applied(&world, config.with(BEHIND).with(VOUCHED));
    await_use_of(&levee, &cluster.nodes.each_ref());
}
