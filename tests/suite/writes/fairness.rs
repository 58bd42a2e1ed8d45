//! Writes that are stuck leave connections to other tables and to other users.

use crate::harness::*;
use crate::users::access::user;
use crate::users::writes::{config, teams};
use crate::writes::behind::{await_state, rename};
use crate::writes::groups::begin_in_order;

/// A stuck write keeps its connection for longer than a test takes.
const PATIENT: &str = "server.workers = 1\ndatabase.timeout = '20s'";
const WAITING: &str = "wait_event_type = 'Lock'";

/// The settings of a resource that renames the rows of `table`.
fn resource(name: &str, table: &str, write: &str) -> String {
    format!(
        "[resources.{name}]\ntable = '{table}'\ncolumns = ['id', 'name']\nread = 'public'
         methods = ['GET', 'PATCH']\nwritable = ['name']\nwrite = '{write}'\n"
    )
}

fn rename_in(resource: &str, id: usize) -> Request {
    Request::new("PATCH", &format!("/{resource}/{id}")).authorised().json(json!({ "name": "sent" }))
}

fn with_notes(world: World) -> World {
    world.sql("CREATE TABLE notes (id int PRIMARY KEY, name text); INSERT INTO notes VALUES (1, 'note')");
    world
}

#[test]
fn a_locked_table_that_is_served_twice_leaves_a_connection_to_other_tables() {
    let world = with_notes(World::new());
    let more = resource("goods", "products", "invalidate") + &resource("notes", "notes", "invalidate");
    let levee = world.levee(&format!("{PATIENT}\n{more}"));
    let lock = world.lock("products");
    let requests = (1..=4).flat_map(|id| [rename(id, "sent"), rename_in("goods", id + 4)]);
    let mut stuck: Vec<_> = requests.map(|request| begin_in_order(&levee, request)).collect();
    eventually("they wait for the lock", || world.connections(WRITE, WAITING) >= 4);

    levee.send(rename_in("notes", 1)).is(200);
    assert!(!stuck.iter_mut().any(Client::has_reply), "it waited for a stuck write to time out");
    drop(lock);
    stuck.iter_mut().for_each(|client| drop(client.reply().is(200)));
}

#[test]
fn one_users_stuck_writes_leave_a_connection_to_other_users_of_the_table() {
    let world = teams();
    let levee = Levee::start(config(&world, PATIENT));
    let rate = |id: u64| {
        Request::new("PATCH", &format!("/reviews/{id}")).bearer(&user(id)).json(json!({ "stars": 5 }))
    };
    let mut holder = world.session();
    holder.run("BEGIN; SELECT FROM reviews WHERE id = 1 FOR UPDATE");
    let begin = |_| {
        let client = levee.begin(rate(1));
        // The one worker has taken in the write by the time that it has answered this.
        levee.strict("/reviews/2").is(200);
        client
    };
    let mut stuck: Vec<_> = (0..6).map(begin).collect();
    eventually("they wait for the row", || world.connections(WRITE, WAITING) >= 2);

    levee.send(rate(2)).is(200);
    assert!(!stuck.iter_mut().any(Client::has_reply), "it waited for a stuck write to time out");
    drop(holder);
    stuck.iter_mut().for_each(|client| drop(client.reply().is(200)));
}

#[test]
fn the_queues_of_a_locked_table_stop_neither_the_writes_nor_the_queue_of_another() {
    let world = with_notes(World::with_redis_arguments(&["--appendonly", "yes"]));
    let names = ["a", "b", "c", "d", "e", "f"];
    let more = names.map(|name| resource(name, "products", "behind")).concat()
        + &resource("notes", "notes", "invalidate")
        + &resource("later", "notes", "behind");
    let levee = world.levee(&format!("{PATIENT}\n{more}"));
    let lock = world.lock("products");
    let accepted = names.map(|name| levee.send(rename_in(name, 1)).is(202));
    eventually("the queues wait for the lock", || world.connections(WRITE, WAITING) >= 4);

    levee.send(rename_in("notes", 1)).is(200);
    await_state(&levee, &levee.send(rename_in("later", 1)).is(202), "applied");
    assert!(!levee.log().contains("queue is paused"), "they waited for a stuck queue to time out");
    drop(lock);
    accepted.iter().for_each(|write| drop(await_state(&levee, write, "applied")));
}
