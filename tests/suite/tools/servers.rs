//! The private servers that the other tests rely on.

use crate::harness::*;

#[test]
fn a_cluster_survives_a_crash_fails_over_and_leaves_nothing_behind() {
    let mut primary = Postgres::start(&[("fsync", "off")]).unwrap();
    primary.psql("CREATE TABLE t AS SELECT 'é' AS v").unwrap();
    primary.crash().unwrap();
    assert!(primary.psql("SELECT 1").is_err());
    primary.start_again().unwrap();

    let replica = primary.replica().unwrap();
    let folder = primary.home().path().to_owned();
    drop(primary);
    assert!(!folder.exists());
    replica.promote().unwrap();
    assert_eq!(replica.psql("INSERT INTO t VALUES ('x'); SELECT length(v) FROM t").unwrap(), "1\n1");
}

#[test]
fn a_server_comes_back_with_what_it_last_saved() {
    let mut redis = Redis::start(&["--requirepass", "secret"]).unwrap();
    for command in [&["SET", "a", "saved"][..], &["SAVE"], &["SET", "b", "lost"]] {
        assert_eq!(redis.call(command).unwrap(), "OK");
    }
    redis.freeze().unwrap();
    redis.start_again().unwrap();
    assert_eq!(redis.call(&["MGET", "b", "a"]).unwrap(), "\nsaved");
}
