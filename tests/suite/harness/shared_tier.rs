//! What Levee has put in Redis, and Redis set-ups of more than one server.

use std::sync::atomic::{AtomicU64, Ordering};

use ::levee::sandbox::Port;

use super::{Levee, Redis, eventually};

/// The key of the entry for this id, of whichever resource.
pub fn entry_key(redis: &Redis, id: u64) -> Option<String> {
    redis.call(&["KEYS", &format!("levee:{{*:{id}}}")]).unwrap().lines().next().map(Into::into)
}

pub fn entry_bytes(redis: &Redis, id: u64) -> Vec<u8> {
    redis.call_bytes(&["GET", &entry_key(redis, id).expect("no such entry")]).unwrap()
}

/// How often Redis has read or written a string, in a script or not.
pub fn key_accesses(redis: &Redis) -> u64 {
    let stats = redis.call(&["INFO", "commandstats"]).unwrap();
    let calls = stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(":calls="));
    calls
        .filter(|(command, _)| ["get", "mget", "set"].contains(command))
        .map(|(_, rest)| rest.split(',').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

/// Reads cold products, from 401 up, until one that it read lands in one of these servers.
#[track_caller]
pub fn await_use_of(levee: &Levee, servers: &[&Redis]) {
    static TURN: AtomicU64 = AtomicU64::new(0);
    eventually("Levee stores a row in Redis", || {
        let id = 401 + TURN.fetch_add(1, Ordering::Relaxed) % 600;
        let is_stored = || servers.iter().any(|redis| entry_key(redis, id).is_some());
        let was_stored = is_stored();
        super::assert_product(levee, id);
        std::thread::sleep(std::time::Duration::from_millis(30));
        !was_stored && is_stored()
    });
}

/// A primary, a replica and three sentinels.
pub struct Sentinels {
    pub primary: Redis,
    pub replica: Redis,
    sentinels: [Redis; 3],
}

impl Sentinels {
    pub fn start() -> Self {
        let primary = Redis::start(&["--repl-diskless-sync-delay", "0"]).unwrap();
        let replica = Redis::start(&["--replicaof", "127.0.0.1", &primary.port().to_string()]).unwrap();
        eventually("the replica is online", || {
            primary.call(&["INFO", "replication"]).unwrap().contains("state=online")
        });
        let config = format!(
            "sentinel monitor cache 127.0.0.1 {} 2
             sentinel down-after-milliseconds cache 2000
             sentinel failover-timeout cache 4000",
            primary.port()
        );
        let sentinels = [(); 3].map(|()| Redis::sentinel(&config).unwrap());
        for sentinel in &sentinels {
            let knows = |line| sentinel.call(&["SENTINEL", "MASTER", "cache"]).unwrap().contains(line);
            eventually("all have met", || knows("num-slaves\n1") && knows("num-other-sentinels\n2"));
        }
        Self { primary, replica, sentinels }
    }

    pub fn url(&self) -> String {
        let [a, b, c] = self.sentinels.each_ref().map(Redis::port);
        format!(
            "redis-sentinel://127.0.0.1:{a}?sentinelServiceName=cache&node=127.0.0.1:{b}&node=127.0.0.1:{c}"
        )
    }

    /// The replica keeps what it has, and gets nothing more.
    pub fn stall_replication(&self) {
        self.replica.call(&["CONFIG", "SET", "masterauth", "wrong"]).unwrap();
        self.primary.call(&["CLIENT", "KILL", "TYPE", "replica"]).unwrap();
    }

    /// Promotes the replica while the primary lives.
    pub fn fail_over(&self) {
        eventually("a failover starts", || {
            self.sentinels[0].call(&["SENTINEL", "FAILOVER", "cache"]).is_ok()
        });
        self.await_promotion();
    }

    pub fn await_promotion(&self) {
        let replica = format!("127.0.0.1\n{}", self.replica.port());
        let agrees = |sentinel: &Redis| {
            sentinel.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "cache"]).unwrap() == replica
        };
        eventually("the replica is promoted", || self.sentinels.iter().all(agrees));
    }
}

/// Three primaries with a third of the slots each.
pub struct Cluster {
    pub nodes: [Redis; 3],
    _bus_ports: [Port; 3],
}

impl Cluster {
    pub fn start() -> Self {
        let bus_ports = [(); 3].map(|()| Port::reserve().unwrap());
        let nodes = bus_ports.each_ref().map(|bus| {
            let arguments = ["--cluster-enabled", "yes", "--cluster-port", &bus.to_string()];
            // Before version 7 the bus's port can't be chosen.
            Redis::start(&arguments).or_else(|_| Redis::start(&arguments[..2])).unwrap()
        });
        let first = nodes[0].call(&["CLUSTER", "NODES"]).unwrap();
        let first_bus = first.split(['@', ',', ' ']).nth(2).unwrap();
        for (n, node) in nodes.iter().enumerate() {
            let slots = (0..16384).filter(|slot| slot * 3 / 16384 == n).map(|slot| slot.to_string());
            let command: Vec<_> = ["CLUSTER".into(), "ADDSLOTS".into()].into_iter().chain(slots).collect();
            node.call_bytes(&command).unwrap();
            node.call(&["CLUSTER", "SET-CONFIG-EPOCH", &(n + 1).to_string()]).unwrap();
        }
        for node in &nodes[1..] {
            node.call(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port().to_string(), first_bus]).unwrap();
        }
        let is_up = |node: &Redis| node.call(&["CLUSTER", "INFO"]).unwrap().contains("cluster_state:ok");
        eventually("the cluster has formed", || nodes.iter().all(is_up));
        Self { nodes, _bus_ports: bus_ports }
    }

    pub fn url(&self) -> String {
        let [a, b, c] = self.nodes.each_ref().map(Redis::port);
        format!("redis-cluster://127.0.0.1:{a}?node=127.0.0.1:{b}&node=127.0.0.1:{c}")
    }

    pub fn node_with(&self, id: u64) -> Option<usize> {
        self.nodes.iter().position(|node| entry_key(node, id).is_some())
    }

    /// Moves the slot of an entry to the next node. `midway` runs when the keys have moved and the slot has not.
    pub fn move_slot_of(&self, id: u64, midway: impl FnOnce()) {
        let node = self.node_with(id).unwrap();
        let (from, to) = (&self.nodes[node], &self.nodes[(node + 1) % 3]);
        let slot = from.call(&["CLUSTER", "KEYSLOT", &entry_key(from, id).unwrap()]).unwrap();
        let [from_id, to_id] = [from, to].map(|node| node.call(&["CLUSTER", "MYID"]).unwrap());
        to.call(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]).unwrap();
        from.call(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]).unwrap();
        for key in from.call(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]).unwrap().lines() {
            from.call(&["MIGRATE", "127.0.0.1", &to.port().to_string(), key, "0", "10000"]).unwrap();
        }
        midway();
        for node in [to, from, &self.nodes[(node + 2) % 3]] {
            node.call(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]).unwrap();
        }
    }
}
