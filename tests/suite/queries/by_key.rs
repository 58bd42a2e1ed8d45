//! A list that can hold only one key, such as `?id=eq.42`, is read as that row.

use super::*;

const VIEW: &str = "[resources.named]\ncolumns = ['id', 'name']\nread = 'public'\nfilter = ['id']
    depends_on = [{ table = 'products', column = 'id' }]";

fn single(path: &str) -> Request {
    Request::get(path).header("Accept", "application/vnd.pgrst.object+json")
}

#[test]
fn it_shares_the_entry_and_the_gate_of_the_row_and_sends_no_query() {
    let world = World::new();
    let levee = world.levee("");
    levee.await_gate("products");
    levee.await_cached("/products/42");
    let row = levee.get("/products/42");
    for filter in ["id=eq.42", "id=eq.042&select=*", "id=in.(42)&limit=1&offset=0"] {
        let list = levee.get(format!("/products?{filter}")).is(200);
        assert_eq!((list.json(), list.source()), (json!([row.json()]), Source::Local), "{filter}");
        assert_eq!(list.header("content-range"), Some("0-0/*"));
        assert_ne!(list.etag(), row.etag());
    }
    let absent = levee.get("/products?id=eq.5000").is(200);
    assert_eq!((absent.json(), absent.source()), (json!([]), Source::Bloom));
    assert_eq!(levee.send(single("/products?id=eq.42")).is(200).json(), row.json());
    levee.send(single("/products?id=eq.5000")).is(406);
    assert_eq!(levee.get("/products?id=eq.43").json()[0]["name"], "product 43");
    assert_eq!(queries(&world), 0);
    levee.run(&["verify", "products?id=eq.42"]).succeeds();
}

#[test]
fn on_a_view_it_outlasts_changes_to_other_rows_and_shows_its_own() {
    let world = World::new();
    world.sql("CREATE VIEW named AS SELECT id, name FROM products");
    let levee = world.levee(VIEW);
    for path in ["/named?id=eq.1", "/named?id=eq.1&select=name"] {
        let rename = |id| format!("UPDATE products SET name = '{path}' WHERE id = {id}");
        assert_eq!(after(&world, &levee, path, &rename(2)).source(), Source::Local, "{path}");
        assert_eq!(after(&world, &levee, path, &rename(1)).json()[0]["name"], path);
    }
}

#[test]
fn it_is_a_list_in_its_count_its_stream_its_encoding_and_its_failures() {
    let (world, levee) =
        open_shop("database.timeout = '1s'\nresources.items.fallback = '{}'\nresources.items.live = true");
    assert_eq!(levee.send(counted("/items?id=eq.1")).header("content-range"), Some("0-0/1"));
    assert_refused(&levee.get("/items?id=eq.one"), &["id"]);
    assert_eq!(
        levee.get("/items?id=eq.1&select=id,reviews(id)&reviews.limit=1").json(),
        json!([{ "id": 1, "reviews": [{ "id": 1 }] }])
    );

    let mut events = levee.watch("/items?id=eq.12&select=id");
    assert_eq!(events.value(), json!([{ "id": 12 }]));
    world.sql("DELETE FROM items WHERE id = 12; UPDATE items SET color = repeat('red', 2000) WHERE id = 2");
    assert_eq!(events.value(), json!([]));

    catch_up(&levee);
    for path in ["/items/2", "/items?id=eq.2", "/items/2"] {
        let mut curl = std::process::Command::new(tool("curl"));
        curl.args(["-q", "-sS", "--noproxy", "*", "--compressed", "-w", "%header{content-encoding}"]);
        let output = curl.arg(format!("http://{}{path}", levee.address())).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), levee.get(path).body + "gzip");
    }

    let _lock = world.lock("items");
    levee.get("/items?id=eq.7").problem(503);
}
